// This must not compile. By default nvcc only warns, and leaves the kernel empty.
int on_host(int x);

template <class T>
__host__ __device__ T through_host(T x) {
  return on_host(x);
}

__global__ void kernel(int* out) { *out = through_host(*out); }
