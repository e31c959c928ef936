// The kernel as a library for the driver.
#include MAIN

static Launch argument;

#define EXPORTED extern "C" __attribute__((visibility("default")))
EXPORTED void take_argument(const Launch* given) { argument = *given; }
EXPORTED void run_thread() { run_rows(argument); }
EXPORTED void poison(char* memory, int size) { memset(memory, 0xA5, size); }
