// The command line and the configuration file.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace nixlbench {

// False if it has printed the help or the version, and nothing is left to do.
bool parseFlags(int argc, char** argv);

// These take a flag's name. Values may have any letter case and white space around them.
bool given(const char* name);
std::string text(const char* name);
bool truth(const char* name);
int64_t number(const char* name, int64_t least);
uint64_t size(const char* name);
std::string choice(const char* name, std::initializer_list<const char*> allowed);  // as `allowed` spells it
std::vector<std::string> list(const char* name);

// Whether any flag was given that says where or what NIXL's nixlbench would run.
bool anyOfNixlsGiven();
void setDefault(const char* name, const std::string& value);

// All of them with their values, but no secret.
std::vector<std::pair<std::string, std::string>> flagValues();

}  // namespace nixlbench
