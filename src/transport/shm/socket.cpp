#include "transport/shm/socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <cstring>

#include "base/error.h"

namespace sluice::shm {
namespace {

constexpr int kFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
constexpr size_t kLongestPacket = 256;
constexpr size_t kMostFiles = std::tuple_size_v<decltype(Packet::files)>;

struct Address {
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t length;

  explicit Address(uint64_t instance) {
    const std::string text = '\0' + fmt::format("sluice-{:016x}", instance);
    length = offsetof(sockaddr_un, sun_path) + text.copy(name.sun_path, sizeof name.sun_path);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&name); }
};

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

Fd newSocket() {
  return Fd::from([] { return socket(AF_UNIX, SOCK_SEQPACKET | kFlags, 0); });
}

}  // namespace

Fd Socket::listen(uint64_t instance) {
  Fd fd = newSocket();
  const Address address(instance);
  if (!fd || bind(fd.get(), address.get(), address.length) != 0 || ::listen(fd.get(), SOMAXCONN) != 0) {
    failSystem("listen for peers on this host");
  }
  return fd;
}

Socket Socket::connect(uint64_t instance) {
  Fd fd = newSocket();
  const Address address(instance);
  if (fd && ::connect(fd.get(), address.get(), address.length) == 0) return Socket(std::move(fd));
  const int cause = errno;
  fd = {};
  errno = cause;
  return {};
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
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

}  // namespace sluice::shm
