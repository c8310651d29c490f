package hubwire

import (
	"runtime"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
)

func TestLongListsInABodyAreRefusedWithLittleMemory(t *testing.T) {
	list := func(name, item string, size int) []byte {
		return []byte(`{"purpose":"work","` + name + `":[` + strings.Repeat(item+",", size/(len(item)+1)-30) + item + "]}")
	}
	join := Frame{Kind: KindJoin, Index: Version, Body: Buffer{Bytes: list("left", "0", MaxBody)}}
	causes := [][]byte{list("witnesses", "{}", MaxBody), list("witnesses", "{}", maxCause)}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	if _, refusal := ReadJoin(join); refusal == nil {
		t.Error("the join was read")
	}
	for _, body := range causes {
		if n := len(ReadCause(body, 2).Witnesses); n > 0 {
			t.Errorf("a cause kept %d witnesses", n)
		}
	}
	runtime.ReadMemStats(&after)
	if after.TotalAlloc-before.TotalAlloc > 32<<20 {
		t.Errorf("that allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func TestTheLargestSoundBodiesAreRead(t *testing.T) {
	const parties = 2048
	join := Join{Purpose: ToWork, Job: strings.Repeat("<", 200), Session: make([]byte, parties*IncarnationSize)}
	for rank := range parties {
		join.Left = append(join.Left, rank)
	}
	if _, refusal := ReadJoin(join.Frame()); refusal != nil {
		t.Error(refusal)
	}
	cause := CauseOf(communicator.Errorf(communicator.ErrMismatch, 1, "%s", strings.Repeat("<", 2*MaxBody)))
	witness := Witness{Member: parties - 1, Call: make([]byte, 32), MAC: make([]byte, 16)}
	cause.Witnesses = []Witness{witness, witness}
	if got := ReadCause(JSON(cause).Bytes, parties); got.Code != cause.Code || got.Message != strings.Repeat("<", maxMessage) || len(got.Witnesses) != 2 {
		t.Errorf("the cause came back as %.200v", got)
	}
}

func TestAJoinForAnUnknownPurposeIsRefused(t *testing.T) {
	if _, refusal := ReadJoin(Join{Purpose: "watch"}.Frame()); refusal == nil || refusal.Code != communicator.ErrUnsupported {
		t.Errorf("the refusal is %v", refusal)
	}
}
