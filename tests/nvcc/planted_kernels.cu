// Kernels that the check of the PTX must report, named bad_*, and some that it must accept.

int on_host(int x);

template <class T>
__host__ __device__ T through_host(T x) {
  return on_host(x);
}

__device__ __noinline__ void store(int* out, int value) { *out = value; }
__device__ __noinline__ int load(const int* in) { return *static_cast<const volatile int*>(in); }

extern "C" {

__global__ void bad_host_call(int* out) { *out = through_host(*out); }

__global__ void bad_shared_only(const int* in) {
  __shared__ volatile int shared[32];
  shared[threadIdx.x] = load(in);
}

__global__ void good_store(int* out) { *out = 1; }
__global__ void good_atomic(int* out) { atomicAdd(out, 1); }
__global__ void good_call(int* out) { store(out, load(out) + 1); }
}
