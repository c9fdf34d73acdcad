// The shared-memory transport's handshake, messages, slots and shares. Both ends of each socket are this
// process, so process_vm_readv reads no other.
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "fuzz/rig.h"
#include "memory/pages.h"
#include "transport/shm/initiator.h"
#include "transport/shm/responder.h"

namespace sluice::fuzz {
namespace {

using namespace shm;

SharedMemory newMemory(uint64_t bytes) {
  return SharedMemory::create("sluice-fuzz", bytes, SharedMemory::Access::Write);
}

// Both ends show the same one.
const SharedMemory& bulletinMemory() {
  static const SharedMemory memory = newMemory(sizeof(Bulletin));
  return memory;
}
Bulletin& bulletin() {
  return *reinterpret_cast<Bulletin*>(bulletinMemory().data());
}

// The input sits between two honest ends, and changes their packets and descriptors.
void shakeHands(Input& input, PathSet /*paths*/) {
  const Token believed{input.byte()};
  const SharedMemory memory = newMemory(kLinkBytes);
  auto [dialer, towardDialer] = socketPair(SOCK_SEQPACKET);
  auto [answerer, towardAnswerer] = socketPair(SOCK_SEQPACKET);
  const std::array relay{Socket(std::move(towardDialer)), Socket(std::move(towardAnswerer))};
  Dialing dialing(Socket(std::move(dialer)), believed);
  Answering answering(Socket(std::move(answerer)), {});

  try {
    for (size_t from = 1; !input.empty(); from = 1 - from) {
      Packet packet;
      relay[from].receive(packet);
      const std::string_view flips = input.text();
      packet.bytes.resize(std::max(packet.bytes.size(), flips.size()));
      for (size_t i = 0; i < flips.size(); ++i) packet.bytes[i] ^= flips[i];
      const std::array files{packet.files[0].get(), packet.files[1].get(), bulletinMemory().file().get()};
      const auto pick = [&] { return files[input.byte() % files.size()]; };
      if (!relay[1 - from].send(packet.bytes, {pick(), pick()})) relay[1 - from].send(packet.bytes);

      const bool over = from == 0 ? answering.advance(bulletinMemory()).has_value()
                                  : dialing.advance(bulletinMemory(), memory).has_value();
      if (over) return expect(believed == Token{}, "only a holder of the key gets in");
    }
  } catch (const Error&) {  // a refusal
  }
}

// The other end of a link's memory and socket.
class Peer {
 public:
  Peer(Reactor& reactor, Link& link, End end, const SharedMemory& memory, const Socket& socket)
      : reactor_(reactor),
        link_(link),
        socket_(socket),
        shared_(*reinterpret_cast<LinkMemory*>(memory.data())),
        writer_(shared_.queues[end]),
        reader_(shared_.queues[1 - end]),
        outgoing_(shared_.rings[end], nullptr),
        incoming_(shared_.rings[1 - end], nullptr) {}

  void actAsPeer(unsigned action, Input& input) {
    switch (action) {
      case kFillSlot:
        return outgoing_.markFilled(outgoing_.takeTurn(), input.get<SlotLabel>());
      case kRead:
        return read();
      case kRevoke: {
        const auto id = input.get<uint64_t>();
        shared_.revoked[id % kWindow] = id;
        ++shared_.revocations;
        return;
      }
      case kScribble: {
        const size_t word = input.get<uint16_t>() % (sizeof shared_ / sizeof(uint64_t));
        reinterpret_cast<uint64_t*>(&shared_)[word] = input.get<uint64_t>();
        return;
      }
      case kShare: {
        static const SharedMemory allocation = newMemory(kRegionBytes);
        socket_.send(input.text(), {allocation.file().get()});
        return;
      }
      case kAnnounce:
        bulletin().attention = input.byte();
        bulletin().lastRemoval = input.byte();
        bulletin().unreadBytes = input.get<uint64_t>();
        return;
      case kHangUp:
        return socket_.shutdown();
      default:
        return write(input);
    }
  }
  bool progress() { return link_.progress(Effort::Copies) || reactor_.dispatch(0s); }
  void tick() { link_.tick(600ms); }

 private:
  // The other actions write a message.
  enum : unsigned { kFillSlot = 3, kRead, kRevoke, kScribble, kShare, kAnnounce, kHangUp };

  void write(Input& input) {
    const MessageType type{input.byte()};
    const std::string payload = input.padded().substr(0, kMaxPayload);
    if (std::byte* room = writer_.reserve(payload.size())) {
      std::memcpy(room, payload.data(), payload.size());
      writer_.publish(type, payload.size());
    }
  }

  // Makes room, for a lap at most: after scribbling, the queue may have no end.
  void read() {
    for (size_t count = 0; count < kQueueBytes / kLineBytes && reader_.ready(); ++count) {
      const auto message = parsed([&] { return *reader_.front(); });
      if (!message) break;
      reader_.pop(*message);
    }
    while (incoming_.ready()) incoming_.markEmptied(incoming_.takeTurn());
  }

  Reactor& reactor_;
  Link& link_;
  const Socket& socket_;
  LinkMemory& shared_;
  QueueWriter writer_;
  QueueReader reader_;
  SlotRing outgoing_;
  SlotRing incoming_;
};

void respond(Input& input, PathSet paths) {
  Rig rig(paths);
  const SharedMemory memory = newMemory(kLinkBytes);
  const auto attach = [](const SharedMemory& original) {
    return SharedMemory::attach(original.file(), original.size(), SharedMemory::Access::Write);
  };
  auto [ours, theirs] = socketPair(SOCK_SEQPACKET);
  const Socket socket(std::move(ours));
  const auto link = Responder::create(
      rig.host(), {PeerProcess(Socket(std::move(theirs)), attach(bulletinMemory()), addressOf(&bulletin())),
                   attach(memory)});
  Peer peer(rig.host().reactor, *link, kInitiator, memory, socket);
  rig.play(input, peer, nullptr);
  link->hangUp();
}

void initiate(Input& input, PathSet paths) {
  static const Identity target{randomId(), "fuzzer", {}};
  static const Fd listener = Socket::listen(target.instance);
  Rig rig(paths);
  Reactor& reactor = rig.host().reactor;
  const auto link = Initiator::create(rig.host(), bulletinMemory(), target, paths);
  Socket socket(Fd::from([] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK); }));
  expect(socket.peerPid() == getpid(), "the caller is this process");
  Answering answering(std::move(socket), target.key);
  std::optional<Answering::Joined> joined;
  while (reactor.dispatch(0s) && !joined) joined = answering.advance(bulletinMemory());
  expect(joined.has_value(), "an honest handshake succeeds");

  Peer peer(reactor, *link, kResponder, joined->link, joined->peer.socket());
  rig.play(input, peer, link.get());
  link->close();
}

}  // namespace

void run(std::string_view bytes) {
  constexpr std::array kParts{respond, initiate, shakeHands};
  constexpr std::array kPaths{kPathShm | kPathCma, kPathShm, kPathCma};
  std::memset(bulletinMemory().data(), 0, sizeof(Bulletin));
  Input input(bytes);
  const auto part = kParts[input.byte() % kParts.size()];
  part(input, kPaths[input.byte() % kPaths.size()]);
}

}  // namespace sluice::fuzz
