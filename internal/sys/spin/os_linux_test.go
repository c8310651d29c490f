package spin

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMovingLeavesAThreadsCoresAsTheyWere(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		t.Fatal(err)
	}
	for _, core := range []int32{core(), 0, 1, -1, 1 << 20} {
		moveTo(core)
		if err := unix.SchedGetaffinity(0, &after); err != nil || after != before {
			t.Fatalf("after a move to core %d it may use %d cores of %d, error %v", core, after.Count(), before.Count(), err)
		}
	}
}
