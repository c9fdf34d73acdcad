#include "transport/shm/socket.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "net/abstract_socket.h"

namespace sluice::shm {
namespace {

constexpr size_t kLongestPacket = 256;
constexpr size_t kMostFiles = std::tuple_size_v<decltype(Packet::files)>;

std::string nameOf(uint64_t instance) {
  return fmt::format("sluice-{:016x}", instance);
}

// One buffer of bytes, and room for descriptors.
struct Header {
  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostFiles * sizeof(int))> control{};
  msghdr message{};

  Header(const char* bytes, size_t size) : data{const_cast<char*>(bytes), size} {
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }
};

}  // namespace

Fd Socket::listen(uint64_t instance) {
  return listenAbstract(nameOf(instance), SOCK_SEQPACKET);
}

Socket Socket::connect(uint64_t instance) {
  return Socket(connectAbstract(nameOf(instance), SOCK_SEQPACKET));
}

bool Socket::send(std::string_view bytes, std::initializer_list<int> files) const {
  Header header(bytes.data(), bytes.size());
  const size_t fileBytes = files.size() * sizeof(int);
  if (fileBytes != 0) {
    cmsghdr* rights = CMSG_FIRSTHDR(&header.message);
    rights->cmsg_len = CMSG_LEN(fileBytes);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), files.begin(), fileBytes);
  }
  header.message.msg_controllen = fileBytes != 0 ? CMSG_SPACE(fileBytes) : 0;
  return sendmsg(fd(), &header.message, MSG_NOSIGNAL) >= 0;
}

Socket::Received Socket::receive(Packet& packet) const {
  std::array<char, kLongestPacket> bytes;
  Header header(bytes.data(), bytes.size());
  ssize_t size = -1;
  int cause = 0;
  packet.files = Fd::fromMany<kMostFiles>([&](auto& files) {
    // A peer that closed with packets unread causes one ECONNRESET, ahead of what it had sent.
    do {
      size = recvmsg(fd(), &header.message, MSG_CMSG_CLOEXEC);
      cause = errno;
    } while (size < 0 && cause == ECONNRESET);
    const cmsghdr* rights = size >= 0 ? CMSG_FIRSTHDR(&header.message) : nullptr;
    if (rights && rights->cmsg_type == SCM_RIGHTS) {
      std::memcpy(files.data(), CMSG_DATA(rights), std::min(rights->cmsg_len - CMSG_LEN(0), sizeof files));
    }
  });
  if (size <= 0) return size < 0 && cause == EAGAIN ? Received::Nothing : Received::End;
  packet.bytes.assign(bytes.data(), size);
  return Received::Packet;
}

void Socket::shutdown() const {
  ::shutdown(fd(), SHUT_RDWR);
}

pid_t Socket::peerPid() const {
  return peerOf(fd_).pid;
}

}  // namespace sluice::shm
