#include <gtest/gtest.h>

#include "support/process.h"

int main(int argc, char** argv) {
  sluice::test::Process::serveIfStarted(argc, argv);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
