__global__ void release(void** block) { free(*block); }
void give_back(void** block) { release<<<1, 1>>>(block); }
