// The configuration of an agent.
#pragma once

#include <chrono>
#include <cstdint>

#include "nixl_types.h"

struct nixlAgentConfig {
  static constexpr bool kDefaultUseProgThread = false;
  static constexpr bool kDefaultUseListenThread = false;
  static constexpr uint16_t kDefaultListenPort = default_comm_port;
  static constexpr nixl_thread_sync_t kDefaultSyncMode = nixl_thread_sync_t::NIXL_THREAD_SYNC_DEFAULT;
  static constexpr bool kDefaultCaptureTelemetry = false;
  static constexpr uint64_t kDefaultPthrDelayUs = 0;
  static constexpr uint64_t kDefaultLthrDelayUs = 100000;
  static constexpr std::chrono::microseconds kDefaultEtcdWatchTimeout = std::chrono::seconds(5);

  bool useProgThread = kDefaultUseProgThread;  // no effect: transfers always progress by themselves
  bool useListenThread = kDefaultUseListenThread;
  uint16_t listenPort = kDefaultListenPort;
  nixl_thread_sync_t syncMode = kDefaultSyncMode;
  bool captureTelemetry = kDefaultCaptureTelemetry;
  uint64_t pthrDelay = kDefaultPthrDelayUs;
  uint64_t lthrDelay = kDefaultLthrDelayUs;  // no effect: the listener answers at once
  std::chrono::microseconds etcdWatchTimeout = kDefaultEtcdWatchTimeout;

  nixlAgentConfig() = default;
  explicit nixlAgentConfig(bool use_prog_thread, bool use_listen_thread = kDefaultUseListenThread,
                           uint16_t port = kDefaultListenPort,
                           nixl_thread_sync_t sync_mode = kDefaultSyncMode,
                           [[maybe_unused]] unsigned num_workers = 1,
                           uint64_t pthr_delay_us = kDefaultPthrDelayUs,
                           uint64_t lthr_delay_us = kDefaultLthrDelayUs,
                           bool capture_telemetry = kDefaultCaptureTelemetry,
                           std::chrono::microseconds etcd_watch_timeout = kDefaultEtcdWatchTimeout)
      : useProgThread(use_prog_thread),
        useListenThread(use_listen_thread),
        listenPort(port),
        syncMode(sync_mode),
        captureTelemetry(capture_telemetry),
        pthrDelay(pthr_delay_us),
        lthrDelay(lthr_delay_us),
        etcdWatchTimeout(etcd_watch_timeout) {}
};
