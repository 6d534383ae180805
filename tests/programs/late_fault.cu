// Spins until a line is typed, and then faults in a new kernel. Prints what two synchronisations say.
#include <cstdio>
#include <unistd.h>
__global__ void spin(volatile int *flag) { while (!*flag) {} }
__global__ void store(int *cell) { *cell = 1; }
int main() {
  int *flag;
  cudaHostAlloc(&flag, sizeof *flag, 0);
  *flag = 0;
  spin<<<1, 32>>>(flag);
  printf("launched\n");
  fflush(stdout);
  getchar();
  *(volatile int *)flag = 1;
  cudaDeviceSynchronize();
  for (int *cell : {(int *)nullptr, flag}) {
    store<<<1, 1>>>(cell);
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
    sleep(1);
  }
}
