// Correct tiled and sorting kernels, for benchmarks/forecast.py. Each takes an input, an output and a size.
#define KERNEL(name, T) extern "C" __global__ void name(const T *in, T *out, int n)

KERNEL(gemm, float) {
  __shared__ float a[16][16], b[16][16];
  int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * 16 + x, row = blockIdx.y * 16 + y;
  float sum = 0;
  for (int tile = 0; tile < n; tile += 16) {
    a[y][x] = in[row * n + tile + x];
    b[y][x] = in[n * n + (tile + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += a[y][k] * b[k][x];
    __syncthreads();
  }
  out[row * n + column] = sum;
}

KERNEL(bitonic_sort, int) {
  __shared__ int keys[256];
  int t = threadIdx.x, i = blockIdx.x * 256 + t;
  keys[t] = in[i];
  __syncthreads();
  for (int k = 2; k <= 256; k *= 2)
    for (int j = k / 2; j > 0; j /= 2) {
      int other = t ^ j;
      if (other > t) {
        int mine = keys[t], theirs = keys[other];
        if ((mine > theirs) == ((t & k) == 0)) {
          keys[t] = theirs;
          keys[other] = mine;
        }
      }
      __syncthreads();
    }
  out[i] = keys[t];
}

KERNEL(scan, int) {
  __shared__ int sums[512];
  int t = threadIdx.x, base = blockIdx.x * 512, stride = 1;
  sums[2 * t] = in[base + 2 * t];
  sums[2 * t + 1] = in[base + 2 * t + 1];
  for (int count = 256; count > 0; count /= 2, stride *= 2) {
    __syncthreads();
    if (t < count) sums[stride * (2 * t + 2) - 1] += sums[stride * (2 * t + 1) - 1];
  }
  if (t == 0) sums[511] = 0;
  for (int count = 1; count < 512; count *= 2) {
    stride /= 2;
    __syncthreads();
    if (t < count) {
      int left = stride * (2 * t + 1) - 1, right = left + stride, carried = sums[left];
      sums[left] = sums[right];
      sums[right] += carried;
    }
  }
  __syncthreads();
  out[base + 2 * t] = sums[2 * t];
  out[base + 2 * t + 1] = sums[2 * t + 1];
}

KERNEL(stencil, float) {
  __shared__ float tile[18][18];
  int x = threadIdx.x, y = threadIdx.y;
  for (int at = y * 16 + x; at < 18 * 18; at += 256) {
    int column = blockIdx.x * 16 + at % 18 - 1, row = blockIdx.y * 16 + at / 18 - 1;
    tile[at / 18][at % 18] = row >= 0 && row < n && column >= 0 && column < n ? in[row * n + column] : 0;
  }
  __syncthreads();
  float around = tile[y][x + 1] + tile[y + 2][x + 1] + tile[y + 1][x] + tile[y + 1][x + 2];
  out[(blockIdx.y * 16 + y) * n + blockIdx.x * 16 + x] = 0.2f * (around + tile[y + 1][x + 1]);
}

// The forecast was not tuned on the kernels below.

KERNEL(transpose, float) {
  __shared__ float tile[32][33];
  int x = threadIdx.x, y = threadIdx.y;
  for (int j = 0; j < 32; j += 8) tile[y + j][x] = in[(blockIdx.y * 32 + y + j) * n + blockIdx.x * 32 + x];
  __syncthreads();
  for (int j = 0; j < 32; j += 8) out[(blockIdx.x * 32 + y + j) * n + blockIdx.y * 32 + x] = tile[x][y + j];
}

KERNEL(radix_sort, unsigned) {
  __shared__ unsigned keys[256], ones[256];
  int t = threadIdx.x, i = blockIdx.x * 256 + t;
  unsigned key = in[i];
  for (int bit = 0; bit < 10; bit++) {
    unsigned one = key >> bit & 1;
    ones[t] = one;
    __syncthreads();
    for (int distance = 1; distance < 256; distance *= 2) {
      unsigned earlier = t >= distance ? ones[t - distance] : 0;
      __syncthreads();
      ones[t] += earlier;
      __syncthreads();
    }
    keys[one ? 256 - ones[255] + ones[t] - 1 : t - ones[t]] = key;
    __syncthreads();
    key = keys[t];
  }
  out[i] = key;
}

KERNEL(merge_sort, int) {
  __shared__ int keys[2][256];
  int t = threadIdx.x, i = blockIdx.x * 256 + t, from = 0;
  keys[0][t] = in[i];
  for (int width = 1; width < 256; width *= 2, from ^= 1) {
    __syncthreads();
    int key = keys[from][t], other = (t ^ width) & -width, low = 0, high = width;
    while (low < high) {
      int middle = (low + high) / 2, theirs = keys[from][other + middle];
      if (theirs < key || (theirs == key && (t & width))) low = middle + 1;
      else high = middle;
    }
    keys[from ^ 1][(t & -2 * width) + (t & (width - 1)) + low] = key;
  }
  __syncthreads();
  out[i] = keys[from][t];
}

// Each thread computes 4 by 4 elements.
KERNEL(blocked_gemm, float) {
  __shared__ float a[8][64], b[8][64];
  int x = threadIdx.x, y = threadIdx.y;
  float sums[4][4] = {};
  for (int tile = 0; tile < n; tile += 8) {
    for (int at = y * 16 + x; at < 8 * 64; at += 256) {
      a[at % 8][at / 8] = in[(blockIdx.y * 64 + at / 8) * n + tile + at % 8];
      b[at / 64][at % 64] = in[n * n + (tile + at / 64) * n + blockIdx.x * 64 + at % 64];
    }
    __syncthreads();
    for (int k = 0; k < 8; k++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) sums[i][j] += a[k][4 * y + i] * b[k][4 * x + j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) out[(blockIdx.y * 64 + 4 * y + i) * n + blockIdx.x * 64 + 4 * x + j] = sums[i][j];
}
