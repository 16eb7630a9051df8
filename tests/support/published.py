"""Published answers, each with its source."""

# OEIS A001567: the first base-2 Fermat pseudoprimes. A055550: how many lie below 10^k.
FIRST_PSEUDOPRIMES = [341, 561, 645, 1105, 1387, 1729, 1905, 2047, 2465, 2701, 2821, 3277, 4033, 4369, 4371]
PSEUDOPRIMES_BELOW = {
    10**4: 22,
    10**6: 245,
    10**7: 750,
    10**8: 2057,
    10**9: 5597,
    10**10: 14884,
    10**11: 38975,
}

# OEIS A006877 and A006878 (delay records), A006884 and A006885 (path records), as (n, value).
# Each pair is the last record below the key.
COLLATZ_BELOW = {
    10**6: {"longest": (837799, 524), "peak": (704511, 56991483520)},
    10**7: {"longest": (8400511, 685), "peak": (6631675, 60342610919632)},
    10**10: {"longest": (9780657630, 1132), "peak": (8528817511, 18144594937356598024)},
}
# The first start whose trajectory passes 2^64, and the highest path record below 2^63 (Oliveira e Silva).
COLLATZ_WIDE_PEAKS = {
    12327829503: 20722398914405051728,
    1980976057694848447: 64024667322193133530165877294264738020,
}

# NAS Parallel Benchmarks 3.4, EP: sx, sy (to a relative 1e-8) and the first annulus counts.
NPB_EP = {
    "S": (-3247.83465203474, -6958.407078382297, [6140517, 5865300, 1100361, 68546, 1648, 17, 0]),
    "W": (-2863.319731645753, -6320.053679109499, [12281576, 11729692, 2202726, 137368, 3371, 36, 0]),
    "C": (
        47643.67927995374,
        -80840.72988043731,
        [1572172634, 1501108549, 281805648, 17761221, 424017, 3821, 13],
    ),
}

# As quoted by Wang, Jacques and Zheng (MCML, 1995): van de Hulst's slab, and Giovanelli's half-space.
SLAB_REFLECTANCE, SLAB_TRANSMITTANCE = 0.09739, 0.66096
HALF_SPACE_REFLECTANCE = 0.2600

# Random123, tests/kat_vectors: Philox4x32-10 as (counter, key, output).
PHILOX = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]

# J. C. Sprott, Common Chaotic Systems (1998, revised 2004). Its last digit is uncertain.
LORENZ_EXPONENT = 0.9056

# The Ising model's energy for each spin on a periodic L x L lattice at the critical temperature, by L:
# from H. Bauke's TRNG (examples/Ising_model.cc), and for 128 from J.-S. Wang's Potts dynamics program (2002).
CRITICAL_TEMPERATURE = 2.269185314213022
CRITICAL_ENERGY = {
    16: -1.453064852813477,
    20: -1.4453094678058525,
    64: -1.423938389833011,
    128: -1.419076272084985,
}
# Onsager's energy and Yang's magnetisation of the infinite lattice, at a temperature of 2.
ONSAGER_ENERGY, YANG_MAGNETISATION = -1.745564575313, 0.911319377877

# OEIS A000170: the ways to place n queens on an n x n board.
QUEENS = {12: 14200, 13: 73712, 16: 14772512}


def lander_and_parkin(limit):
    """The multiples of their four fifth powers (Bull. Amer. Math. Soc. 72, 1079, 1966), as the example prints them.

    The next that is none has e = 85,359 (Frye, 2004).
    """
    return sorted(
        f"{27 * k}^5 + {84 * k}^5 + {110 * k}^5 + {133 * k}^5 = {144 * k}^5 = {(144 * k) ** 5}"
        for k in range(1, limit // 144 + 1)
    )
