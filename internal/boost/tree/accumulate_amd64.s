#include "textflag.h"

// FETCH asks the cache for the bins and gradient of the row at offset(SI).
#define FETCH(offset) \
	MOVWQZX    offset(SI), AX  \
	MOVQ       AX, DX          \
	IMULQ      R13, AX         \
	ADDQ       R12, AX         \
	PREFETCHT0 (AX)            \
	PREFETCHT0 -1(AX)(R13*1)   \
	SHLQ       $4, DX          \
	PREFETCHT0 (BX)(DX*1)

// ROW points bins at the bins of the row at offset(SI), and loads its gradient, plus X5.
#define ROW(offset, bins, gradient) \
	MOVWQZX offset(SI), bins     \
	MOVQ    bins, DX             \
	IMULQ   R13, bins            \
	ADDQ    R12, bins            \
	SHLQ    $4, DX               \
	MOVOU   (BX)(DX*1), gradient \
	PADDQ   X5, gradient

// ADD adds a gradient to its row's bin of feature AX, whose sums start at DX.
#define ADD(bins, gradient) \
	MOVBLZX (bins)(AX*1), R14 \
	ADDL    R14, R14          \
	MOVOU   (DX)(R14*8), X4   \
	PADDQ   gradient, X4      \
	MOVOU   X4, (DX)(R14*8)

// func accumulateFours(sums *pair, slots []slot, bins *uint8, stride int, gradients *pair, rows []uint16, extra int64)
TEXT ·accumulateFours(SB), NOSPLIT, $8-88
	MOVQ bins+32(FP), R12
	MOVQ stride+40(FP), R13
	MOVQ gradients+48(FP), BX
	MOVQ rows_base+56(FP), SI
	MOVQ rows_len+64(FP), DI
	MOVQ slots_base+8(FP), AX
	MOVQ slots_len+16(FP), DX
	LEAQ (AX)(DX*8), AX
	MOVQ AX, end-8(SP)
	MOVQ extra+80(FP), X5
	PSLLO $8, X5

rows:
	CMPQ DI, $12
	JB   fetched
	FETCH(16)
	FETCH(18)
	FETCH(20)
	FETCH(22)

fetched:
	ROW(0, R8, X0)
	ROW(2, R9, X1)
	ROW(4, R10, X2)
	ROW(6, R11, X3)
	MOVQ slots_base+8(FP), CX

slots:
	MOVL (CX), AX
	MOVL 4(CX), DX
	SHLQ $4, DX
	ADDQ sums+0(FP), DX
	ADD(R8, X0)
	ADD(R9, X1)
	ADD(R10, X2)
	ADD(R11, X3)
	ADDQ $8, CX
	CMPQ CX, end-8(SP)
	JB   slots

	ADDQ $8, SI
	SUBQ $4, DI
	JNZ  rows
	RET

// WORD_FETCH asks the cache for the bins of the row at offset(SI). DX holds the stride, and CX the first row's bins.
#define WORD_FETCH(offset) \
	MOVWQZX    offset(SI), AX \
	IMULQ      DX, AX         \
	ADDQ       CX, AX         \
	PREFETCHT0 (AX)           \
	PREFETCHT0 -1(AX)(DX*1)

// WORD_ROW points bins at the bins of the row at offset(SI).
#define WORD_ROW(offset, bins) \
	MOVWQZX offset(SI), bins \
	IMULQ   DX, bins         \
	ADDQ    CX, bins

// WORD_ADD adds a value to its row's bin of feature AX, whose words start at DX.
#define WORD_ADD(bins, value) \
	MOVBLZX (bins)(AX*1), R14 \
	ADDQ    value, (DX)(R14*8)

// func accumulateWordFours(words *int64, slots []slot, bins *uint8, stride int, values *int64, rows []uint16)
TEXT ·accumulateWordFours(SB), NOSPLIT, $24-80
	MOVQ rows_base+56(FP), SI
	MOVQ rows_len+64(FP), AX
	MOVQ AX, left-16(SP)
	MOVQ values+48(FP), AX
	MOVQ AX, next-24(SP)
	MOVQ slots_base+8(FP), AX
	MOVQ slots_len+16(FP), DX
	LEAQ (AX)(DX*8), AX
	MOVQ AX, end-8(SP)
	MOVQ words+0(FP), DI

rows:
	MOVQ bins+32(FP), CX
	MOVQ stride+40(FP), DX
	CMPQ left-16(SP), $12
	JB   fetched
	WORD_FETCH(16)
	WORD_FETCH(18)
	WORD_FETCH(20)
	WORD_FETCH(22)

fetched:
	WORD_ROW(0, R8)
	WORD_ROW(2, R9)
	WORD_ROW(4, R10)
	WORD_ROW(6, R11)
	MOVQ next-24(SP), AX
	MOVQ (AX), BX
	MOVQ 8(AX), R12
	MOVQ 16(AX), R13
	MOVQ 24(AX), R15
	MOVQ slots_base+8(FP), CX

slots:
	MOVL (CX), AX
	MOVL 4(CX), DX
	LEAQ (DI)(DX*8), DX
	WORD_ADD(R8, BX)
	WORD_ADD(R9, R12)
	WORD_ADD(R10, R13)
	WORD_ADD(R11, R15)
	ADDQ $8, CX
	CMPQ CX, end-8(SP)
	JB   slots

	ADDQ $8, SI
	ADDQ $32, next-24(SP)
	SUBQ $4, left-16(SP)
	JNZ  rows
	RET
