/* What Mesa has LLVM compile for the GPU: an object whose relocations the driver then reads. */
extern float constants[];

float shade(int index) { return constants[index]; }
