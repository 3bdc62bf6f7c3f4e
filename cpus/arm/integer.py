"""What the integer instructions need, in ARM and in Thumb state. `cpus.encodings` explains the notation."""

__all__ = ["ARM", "THUMB", "THUMB_WIDTH"]

# The architecture leaves exception returns and the banked registers unpredictable in user mode. We refuse them, since
# no program can count on them. Hints such as NOP and YIELD need nothing: to an old core they are an MSR of no fields.
ARM = """
1111 0001 0000                           v6         # cps (ignored in user mode), setend
1111 0001 0001                           kernel     # setpan
1111 001                                 -          # NEON
1111 0100 ...0                           -
1111 01.0 .101                           v7         # pli
1111 01.1 .101                           v5te       # pld
1111 01.. .001                           mp         # pldw, and the hints reserved beside it
1111 0101 0111 .... .... .... 0001       v6k        # clrex
1111 0101 0111 .... .... .... 0111       sb
1111 0101 0111 .... .... .... 01         v7         # dsb, dmb, isb
1111 100. .1.0                           kernel     # srs
1111 100. .0.1                           kernel     # rfe
1111 101                                 v5t        # blx
1111 11                                  -          # coprocessors
1111                                     undefined

cccc 0001 0..0 .... .... ..1. 0000       kernel     # mrs and msr of a banked register
cccc 0001 01.0 .... .... .... 0000       kernel     # mrs and msr of the SPSR
cccc 0011 0110                           kernel
cccc 0001 0110 .... .... .... 0001       v5t        # clz
cccc 0001 0010 .... .... .... 0010       v5tej      # bxj
cccc 0001 0010 .... .... .... 0.11       v5t        # blx, bkpt
cccc 0001 0..0 .... .... .... 0100       crc
cccc 0001 0..0 .... .... .... 0101       v5te       # qadd, qsub, qdadd, qdsub
cccc 0001 0110 .... .... .... 0110       kernel     # eret
cccc 0001 0000 .... .... .... 0111       undefined  # hlt, without a halting debugger
cccc 0001 01.0 .... .... .... 0111       kernel     # hvc, smc
cccc 0001 0..0 .... .... .... 1..0       v5te       # halfword multiplies
cccc 0000 0100 .... .... .... 1001       v6         # umaal
cccc 0000 0110 .... .... .... 1001       v6t2       # mls
cccc 0001 0.00 .... .... .... 1001       swp
cccc 0001 1... .... .... ..0. 1001       v8         # lda, stl
cccc 0001 1... .... .... ..10 1001       v8         # ldaex, stlex
cccc 0001 100. .... .... ..11 1001       v6         # ldrex, strex
cccc 0001 101. .... .... ..11 1001       v6k        # of a doubleword
cccc 0001 11.. .... .... ..11 1001       v6k        # of a byte or a halfword
cccc 0000 ..1. .... .... .... 1011       v6t2       # ldrht, strht
cccc 0000 ..11 .... .... .... 11.1       v6t2       # ldrsbt, ldrsht
cccc 000. ...0 .... .... .... 11.1       v5te       # ldrd, strd
cccc 0011 0.00                           v6t2       # movw, movt
cccc 000. .... .... .... .... 1..1       -
cccc 00.1 0..1                           -          # comparisons
cccc 00.. ...1 .... 1111                 kernel     # movs pc, subs pc

cccc 0111 1111 .... .... .... 1111       undefined  # udf
cccc 0111 00.1 .... .... .... 0001       idiv
cccc 0110 1111 .... .... .... 0011       v6t2       # rbit
cccc 0111 1.1. .... .... .... .101       v6t2       # sbfx, ubfx
cccc 0111 110. .... .... .... .001       v6t2       # bfc, bfi
cccc 011. .... .... .... .... ...1       v6         # media: rev, uxtb, ssat, sadd8, smlad...
cccc 100. .1                             kernel     # ldm and stm with ^
"""

# Before Thumb-2 the only pairs of halfwords are these two calls. Such a core would take the halves of any other 32-bit
# instruction for halves of a call and jump wild, so it is refused where it stands.
THUMB_WIDTH = """
1111 0... .... .... 1111 1               common         # bl
1111 0... .... .... 1110 1... .... ...0  v5t common     # blx
1111                                     thumb2
1110 1                                   thumb2
"""

THUMB = """
0100 0111 1                              v5t        # blx
1011 0010                                v6         # sxth, sxtb, uxth, uxtb
1011 0110 0001                           kernel     # setpan
1011 0110 01                             v6         # setend, cps
1011 1010 10                             undefined  # hlt
1011 1010                                v6         # rev, rev16, revsh
1011 1110                                v5t        # bkpt
1011 .0.1                                thumb2     # cbz, cbnz
1011 1111                                thumb2     # it, and the hints
1101 1110                                undefined  # udf

1110 1000 00                             kernel     # srs, rfe
1110 1001 10                             kernel
1110 1000 110. .... .... .... 1          v8         # lda, stl, ldaex, stlex
1110 1000 110. .... .... .... 01         v7         # ldrex and strex of other sizes than a word
1111 0011 1011 .... 10.0 .... 000        undefined  # enterx and leavex: the kernel leaves ThumbEE out
1111 0011 1011 .... 10.0 .... 0111       sb
1111 0011 1011 .... 10.0                 v7 common  # clrex, dsb, dmb, isb
1111 0011 1..1 .... 10.0                 kernel     # mrs and msr of the SPSR, subs pc
1111 0011 1000 .... 10.0 .... ..1        kernel     # of a banked register
1111 0011 1110 .... 10.0 .... ..1        kernel
1111 0111 111. .... 1000                 kernel     # hvc, smc
1111 0111 1... .... 10.0                 undefined  # udf, dcps
1111 1001 .001 .... 1111                 v7         # pli
1111 1010 110. .... 1111 .... 10         crc
1111 1011 10.1 .... .... .... 1111       idiv
"""
