// The loops of the MLIR files beside this one, for C compilers. No two arrays overlap.

void gemm(double (*restrict C)[1100], double (*restrict A)[1200], double (*restrict B)[1100],
          double alpha, double beta) {
  for (long i = 0; i < 1000; i++) {
    for (long j = 0; j < 1100; j++) C[i][j] *= beta;
    for (long k = 0; k < 1200; k++)
      for (long j = 0; j < 1100; j++) C[i][j] += alpha * A[i][k] * B[k][j];
  }
}

void two_mm(double (*restrict T)[900], double (*restrict A)[1100], double (*restrict B)[900],
            double (*restrict C)[1200], double (*restrict D)[1200], double alpha, double beta) {
  for (long i = 0; i < 800; i++)
    for (long j = 0; j < 900; j++) {
      T[i][j] = 0;
      for (long k = 0; k < 1100; k++) T[i][j] += alpha * A[i][k] * B[k][j];
    }
  for (long i = 0; i < 800; i++)
    for (long j = 0; j < 1200; j++) {
      D[i][j] *= beta;
      for (long k = 0; k < 900; k++) D[i][j] += T[i][k] * C[k][j];
    }
}

void three_mm(double (*restrict E)[900], double (*restrict A)[1000], double (*restrict B)[900],
              double (*restrict F)[1100], double (*restrict C)[1200], double (*restrict D)[1100],
              double (*restrict G)[1100]) {
  for (long i = 0; i < 800; i++)
    for (long j = 0; j < 900; j++) {
      E[i][j] = 0;
      for (long k = 0; k < 1000; k++) E[i][j] += A[i][k] * B[k][j];
    }
  for (long i = 0; i < 900; i++)
    for (long j = 0; j < 1100; j++) {
      F[i][j] = 0;
      for (long k = 0; k < 1200; k++) F[i][j] += C[i][k] * D[k][j];
    }
  for (long i = 0; i < 800; i++)
    for (long j = 0; j < 1100; j++) {
      G[i][j] = 0;
      for (long k = 0; k < 900; k++) G[i][j] += E[i][k] * F[k][j];
    }
}

void syrk(double (*restrict C)[1200], double (*restrict A)[1000], double alpha, double beta) {
  for (long i = 0; i < 1200; i++) {
    for (long j = 0; j <= i; j++) C[i][j] *= beta;
    for (long k = 0; k < 1000; k++)
      for (long j = 0; j <= i; j++) C[i][j] += alpha * A[i][k] * A[j][k];
  }
}

void doitgen(double (*restrict A)[140][160], double (*restrict C)[160], double *restrict sum) {
  for (long r = 0; r < 150; r++)
    for (long q = 0; q < 140; q++) {
      for (long p = 0; p < 160; p++) {
        sum[p] = 0;
        for (long s = 0; s < 160; s++) sum[p] += A[r][q][s] * C[s][p];
      }
      for (long p = 0; p < 160; p++) A[r][q][p] = sum[p];
    }
}

void atax(double (*restrict A)[2100], double *restrict x, double *restrict y, double *restrict t) {
  for (long j = 0; j < 2100; j++) y[j] = 0;
  for (long i = 0; i < 1900; i++) {
    t[i] = 0;
    for (long j = 0; j < 2100; j++) t[i] += A[i][j] * x[j];
    for (long j = 0; j < 2100; j++) y[j] += A[i][j] * t[i];
  }
}

void mvt(double *restrict x1, double *restrict x2, double *restrict y1, double *restrict y2,
         double (*restrict A)[2000]) {
  for (long i = 0; i < 2000; i++)
    for (long j = 0; j < 2000; j++) x1[i] += A[i][j] * y1[j];
  for (long i = 0; i < 2000; i++)
    for (long j = 0; j < 2000; j++) x2[i] += A[j][i] * y2[j];
}

void covariance(double (*restrict data)[1200], double (*restrict cov)[1200],
                double *restrict mean) {
  for (long j = 0; j < 1200; j++) {
    mean[j] = 0;
    for (long i = 0; i < 1400; i++) mean[j] += data[i][j];
    mean[j] /= 1400;
  }
  for (long i = 0; i < 1400; i++)
    for (long j = 0; j < 1200; j++) data[i][j] -= mean[j];
  for (long i = 0; i < 1200; i++)
    for (long j = i; j < 1200; j++) {
      cov[i][j] = 0;
      for (long k = 0; k < 1400; k++) cov[i][j] += data[k][i] * data[k][j];
      cov[i][j] /= 1400 - 1;
      cov[j][i] = cov[i][j];
    }
}

void jacobi_2d(double (*restrict A)[1300], double (*restrict B)[1300]) {
  for (long t = 0; t < 500; t++) {
    for (long i = 1; i < 1300 - 1; i++)
      for (long j = 1; j < 1300 - 1; j++)
        B[i][j] = 0.2 * (A[i][j] + A[i][j - 1] + A[i][j + 1] + A[i + 1][j] + A[i - 1][j]);
    for (long i = 1; i < 1300 - 1; i++)
      for (long j = 1; j < 1300 - 1; j++)
        A[i][j] = 0.2 * (B[i][j] + B[i][j - 1] + B[i][j + 1] + B[i + 1][j] + B[i - 1][j]);
  }
}

void lu(double (*restrict A)[2000]) {
  for (long i = 0; i < 2000; i++) {
    for (long j = 0; j < i; j++) {
      for (long k = 0; k < j; k++) A[i][j] -= A[i][k] * A[k][j];
      A[i][j] /= A[j][j];
    }
    for (long j = i; j < 2000; j++)
      for (long k = 0; k < i; k++) A[i][j] -= A[i][k] * A[k][j];
  }
}
