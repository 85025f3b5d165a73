# Malicious debug information for the symbol tests: DWARF 4 for one function that covers all code,
# with a million levels of inlining inside it.

        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x11, 1, 0x12, 7, 0x10, 0x17, 0, 0    # a unit: start, length, line table
        .byte 2, 0x2e, 1, 0x11, 1, 0x12, 7, 3, 8, 0, 0          # a function: start, length, name
        .byte 3, 0x1d, 1, 0, 0                                  # an inlined function, with children
        .byte 0

        .section .debug_info
        .long 2f - 1f
1:      .short 4; .long 0; .byte 8
        .byte 1; .quad 1, 0x1000000; .long 0
        .byte 2; .quad 1, 0x1000000; .asciz "deep"
        .fill 1000000, 1, 3
2:
# The profiler reads inlined functions only for an address that has a source line, so this line
# table maps every address to line 1 of a.c.
        .section .debug_line
        .long 3f - 1f
1:      .short 4; .long 2f - 0f
0:      .byte 1, 1, 1, -5, 14, 13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1, 0
        .asciz "a.c"; .byte 0, 0, 0, 0
2:      .byte 0, 9, 2; .quad 1
        .byte 1, 2; .uleb128 0x1000000
        .byte 0, 1, 1
3:
        .section .note.GNU-stack
