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
