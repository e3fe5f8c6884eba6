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

/* cuDNN looks the rest up itself, for the engines that it compiles, and prints a line for each one
   that is missing. Their kernels seem to load, so that their plans build; none is ever launched. */
#define REFUSE(name) int name(void) { return NOT_SUPPORTED; }
#define ACCEPT(name) int name(void) { return 0; }
#define GIVE(name, type, value) int name(type *result) { *result = value; return 0; }
REFUSE(cuCtxGetCurrent) REFUSE(cuCtxGetLimit) REFUSE(cuCtxPopCurrent) REFUSE(cuCtxPushCurrent)
REFUSE(cuDeviceGetCount) REFUSE(cuDriverGetVersion) REFUSE(cuStreamGetCtx)
REFUSE(cuLaunchCooperativeKernel) REFUSE(cuLaunchKernel) REFUSE(cuLaunchKernelEx)
REFUSE(cuLinkAddData) REFUSE(cuLinkComplete) REFUSE(cuLinkCreate) REFUSE(cuLinkDestroy)
REFUSE(cuLibraryLoadFromFile) REFUSE(cuOccupancyMaxPotentialClusterSize)
GIVE(cuLibraryLoadData, long, 1) GIVE(cuLibraryGetKernel, long, 1) GIVE(cuKernelGetFunction, long, 1)
GIVE(cuDeviceGet, int, 0) GIVE(cuKernelGetAttribute, int, 0)
ACCEPT(cuKernelSetAttribute) ACCEPT(cuLibraryUnload)

int cuGetErrorName(int status, const char **text) {
    *text = "CUDA_ERROR_NOT_SUPPORTED";
    return 0;
}

int cuGetErrorString(int status, const char **text) { return cuGetErrorName(status, text); }
