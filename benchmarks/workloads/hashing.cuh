// Whether 100 rounds of SplitMix64's finaliser leave a number that begins with 20 zeros.
__device__ inline bool is_rare(unsigned long long x) {
    for (int round = 0; round < 100; round++) {
        x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
        x = (x ^ x >> 27) * 0x94d049bb133111ebull + round;
    }
    return x >> 44 == 0;
}
