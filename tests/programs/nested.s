# Malicious debug information for the symbol tests: DWARF 4 that describes `main` as a function with
# 100,000 levels of inlining at each of its addresses.

        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x11, 1, 0x12, 6, 0, 0                # a unit: start, length
        .byte 2, 0x2e, 1, 0x11, 1, 0x12, 6, 3, 8, 0, 0          # a function: start, length, name
        .byte 3, 0x1d, 1, 0x11, 1, 0x12, 6, 3, 8, 0, 0          # an inlined function: the same
        .byte 0

        .section .debug_info
        .long 2f - 1f
1:      .short 4; .long 0; .byte 8
        .byte 1; .quad main; .long 0x1000
        .byte 2; .quad main; .long 0x1000; .asciz "deep"
        .rept 100000
        .byte 3; .quad main; .long 0x1000; .asciz "a"
        .endr
2:
        .section .note.GNU-stack
