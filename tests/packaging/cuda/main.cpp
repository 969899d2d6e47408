// A C++ source of the same target stays on the CPU, and needs no nvcc.
#if defined(LAMINA_WITH_CUDA) || defined(LAMINA_WITH_CUDNN)
#error "only CUDA sources may have the CUDA back end"
#endif

float sum_of_ones();

int main() { return sum_of_ones() == 3 ? 0 : 1; }
