#include "transport/tcp/interfaces.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"

namespace sluice::tcp {
namespace {

constexpr Duration kListLife = 1s;

// Asked of the driver, because /sys may show another network namespace.
ifreq requestFor(const std::string& name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return request;
}

// Zeros if the driver does not answer.
template <class Answer>
Answer askDriver(const std::string& name, const Fd& socket, uint32_t command) {
  Answer answer{};
  answer.cmd = command;
  ifreq request = requestFor(name);
  request.ifr_data = reinterpret_cast<char*>(&answer);
  return ioctl(socket.get(), SIOCETHTOOL, &request) == 0 ? answer : Answer{};
}

uint32_t megabitsOf(const std::string& name, const Fd& socket) {
  const std::string driver = askDriver<ethtool_drvinfo>(name, socket, ETHTOOL_GDRVINFO).driver;
  for (const char* indirect : {"", "bridge", "geneve", "tun", "vxlan", "wireguard"}) {
    if (driver == indirect) return kLastResort;
  }
  const auto link = askDriver<ethtool_cmd>(name, socket, ETHTOOL_GSET);
  const uint32_t speed = ethtool_cmd_speed(&link);
  return speed == static_cast<uint32_t>(SPEED_UNKNOWN) ? 0 : speed;
}

uint32_t indexOf(const std::string& name, const Fd& socket) {
  ifreq request = requestFor(name);
  return ioctl(socket.get(), SIOCGIFINDEX, &request) == 0 ? request.ifr_ifindex : 0;
}

}  // namespace

Interfaces::Interfaces(const Settings& settings) {
  NameList named = NameList::parse(settings.text("UCX_NET_DEVICES").value_or(""));
  if (std::count(named.words.begin(), named.words.end(), "all") != 0) return;
  // RDMA devices, which UCX writes with a port, say nothing about TCP.
  std::erase_if(named.words, [](const std::string& word) { return word.find(':') != std::string::npos; });
  if (named.words.empty()) return;

  const List present = look();
  const auto unknown = [&](const std::string& word) {
    return std::none_of(present.begin(), present.end(),
                        [&](const Interface& each) { return folded(each.name) == word; });
  };
  for (const std::string& word : named.words) {
    if (unknown(word) && !named.negated)
      log(Level::Warn, "UCX_NET_DEVICES names {}, which is no interface that is up with an address",
          inQuotes(word));
  }
  if (named.negated || !std::all_of(named.words.begin(), named.words.end(), unknown))
    devices_ = std::move(named);
}

Interfaces::List Interfaces::look() const {
  expectLongWork();
  const Fd socket = Fd::from([] { return ::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  List list;
  forEachInterfaceAddress([&](const ifaddrs& each) {
    const Ip ip = Ip::of(*each.ifa_addr);
    if (!ip || ip.isLinkLocalV6() || !(each.ifa_flags & IFF_UP)) return;
    const std::string label = each.ifa_name;
    const std::string name = label.substr(0, label.find(':'));
    const bool named = std::count(devices_.words.begin(), devices_.words.end(), folded(name)) != 0;
    list.push_back({name, indexOf(name, socket), megabitsOf(name, socket), ip, Ip::of(*each.ifa_netmask),
                    devices_.words.empty() || named != devices_.negated || ip.isLoopback()});
  });
  return list;
}

std::shared_ptr<const Interfaces::List> Interfaces::list() const {
  const std::lock_guard lock(mutex_);
  if (list_ && Clock::now() - listedAt_ < kListLife) return list_;
  try {
    list_ = std::make_shared<const List>(look());
  } catch (const Error& error) {  // the old list, or none, still serves peers on this host
    log(Level::Warn, "{}", error.what());
    if (!list_) list_ = std::make_shared<const List>();
  }
  listedAt_ = Clock::now();
  return list_;
}

bool Interfaces::accepts(const Ip& local) const {
  if (devices_.words.empty()) return true;
  const auto all = list();
  return std::any_of(all->begin(), all->end(),
                     [&](const Interface& each) { return each.allowed && each.ip == local; });
}

}  // namespace sluice::tcp
