/* A stand-in libcuda.so.1. It only hands out addresses; driver.py holds the functions. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

enum { NOT_FOUND = 500, NOT_SUPPORTED = 801 };

void *(*resolve)(const char *name);

static int unsupported(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **address, int version, unsigned long long flags,
                        int *result) {
    /* The CUDA runtime inside cuDNN or PyTorch asks too, and must go on seeing no driver. */
    Dl_info caller;
    int ours = dladdr(__builtin_return_address(0), &caller) &&
               strstr(caller.dli_fname, "/cuda/bindings/");
    if (result) *result = !ours;
    *address = 0;
    if (!ours) return NOT_FOUND;
    void *found = resolve(name);
    *address = found ? found : (void *)unsupported;
    return 0;
}
