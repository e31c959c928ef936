// A libcuda.so.1 whose launches run on the CPU. It refuses what a real driver would.
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

#include "fibers.h"

namespace {

enum Error { OK = 0, INVALID_VALUE = 1, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500 };

// These two are laid out as in cuda.h.
struct Attribute {
    int id, padding;
    unsigned value[16];
};

struct Config {
    unsigned grid[3], block[3], shared_bytes;
    void* stream;
    const Attribute* attributes;
    unsigned attribute_count;
};

struct Function {
    void (*take_argument)(const void*);
    void (*body)();
    void (*poison)(char*, int);
    unsigned most_shared_bytes = 48 << 10;
};

thread_local int contexts;  // that this thread has pushed
std::mutex one_launch;

int cluster_size_of(const Config* config) {
    constexpr int CLUSTER_SIZE = 4;
    bool has_one = config->attribute_count && config->attributes[0].id == CLUSTER_SIZE;
    return has_one ? config->attributes[0].value[0] : 1;
}

}  // namespace

extern "C" {

int emulated_multiprocessors, emulated_major = 9;
int emulated_launches, emulated_blocks, emulated_cluster_size;  // the last two are the last launch's

int cuInit(unsigned) { return OK; }
int cuGetErrorString(int, const char** text) { return *text = "refused by the emulator", OK; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, OK; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
    enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76 };
    if (attribute != MULTIPROCESSORS && attribute != MAJOR && attribute != MINOR) return INVALID_VALUE;
    *value = attribute == MULTIPROCESSORS ? emulated_multiprocessors
                                          : attribute == MAJOR ? emulated_major : 0;
    return OK;
}

int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &one_launch, OK; }
int cuCtxPushCurrent_v2(void* context) {
    return context == &one_launch ? contexts++, OK : INVALID_CONTEXT;
}
int cuCtxPopCurrent_v2(void**) { return contexts ? contexts--, OK : INVALID_CONTEXT; }

// The image is a shared library, which ends with its table of sections.
int cuModuleLoadData(void** module, const Elf64_Ehdr* image) {
    if (!contexts) return INVALID_CONTEXT;
    long size = image->e_shoff + image->e_shnum * image->e_shentsize;
    int file = memfd_create("kernel", 0);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    if (write(file, image, size) != size) return INVALID_IMAGE;
    *module = dlopen(path, RTLD_NOW);
    return *module ? OK : INVALID_IMAGE;
}

int cuModuleGetFunction(Function** function, void* module, const char* name) {
    if (!dlsym(module, name)) return NOT_FOUND;
    *function = new Function{(void (*)(const void*))dlsym(module, "take_argument"),
                             (void (*)())dlsym(module, "run_thread"),
                             (void (*)(char*, int))dlsym(module, "poison")};
    return OK;
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
    constexpr int MOST_SHARED_BYTES = 8;
    if (attribute != MOST_SHARED_BYTES || value > 99 << 10) return INVALID_VALUE;
    return function->most_shared_bytes = value, OK;
}

int cuOccupancyMaxActiveClusters(int* count, Function*, const Config* config) {
    if (!contexts) return INVALID_CONTEXT;
    if (emulated_major < 9) return INVALID_VALUE;
    return *count = emulated_multiprocessors / cluster_size_of(config), OK;
}

int cuLaunchKernelEx(const Config* config, Function* function, void** arguments, void**) {
    if (!contexts) return INVALID_CONTEXT;
    int blocks = config->grid[0], cluster_size = cluster_size_of(config);
    bool is_flat = config->grid[1] * config->grid[2] * config->block[1] * config->block[2] == 1;
    bool has_clusters = emulated_major >= 9 || !config->attribute_count;
    if (!is_flat || !has_clusters || blocks < 1 || cluster_size > 8 || blocks % cluster_size ||
        config->shared_bytes > function->most_shared_bytes) {
        return INVALID_VALUE;
    }
    std::lock_guard lock(one_launch);
    emulated_launches++, emulated_blocks = blocks, emulated_cluster_size = cluster_size;
    function->take_argument(arguments[0]);
    if (!fibers::run({blocks, cluster_size, int(config->block[0]), int(config->shared_bytes),
                      function->body, function->poison})) {
        fputs("The kernel has deadlocked: its threads wait at different barriers.\n", stderr);
        abort();
    }
    return OK;
}
}
