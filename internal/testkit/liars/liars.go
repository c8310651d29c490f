// Package liars plays the other parties of a job, for fuzz targets. They say what the
// party under test says, so the job goes on, until the fuzzer's input changes their words.
package liars

import (
	"cmp"
	"context"
	"runtime/metrics"
	"slices"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
)

// Parties is the size of each job. The party under test is rank 1, so that rank 0's word is another's.
const Parties, ownRank = 3, 1

// mostBytes is far more than a job on a few rows allocates in all.
const mostBytes = 256 << 20

// A Job is one party's work.
type Job struct {
	masked bool
	work   func(context.Context, *communicator.Comm) error

	calls, announcements []place // of an honest run
}

// A place is the same in every run, however calls in several groups overtake each other.
type place struct {
	number uint64
	group  string
}

// Rehearse runs work among honest parties, where it must succeed, to learn which calls it makes.
func Rehearse(t testing.TB, masked bool, work func(context.Context, *communicator.Comm) error) *Job {
	t.Helper()
	j := &Job{masked: masked, work: work}
	honest := &backend{masked: masked}
	if err := j.run(t, honest); err != nil {
		t.Fatalf("among honest parties: %v", err)
	}
	j.calls, j.announcements = honest.calls, honest.announcements
	slices.SortFunc(j.calls, func(a, b place) int {
		return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.number, b.number))
	})
	return j
}

// Run returns the work's error among parties who lie. The test fails if the work allocates too much.
// Results is a list of changes to the results of calls, such as [Results] makes.
func (j *Job) Run(t testing.TB, results []byte, said Announcement) error {
	t.Helper()
	b := &backend{masked: j.masked, edits: editsOf(results, j.calls), said: said}
	if len(j.announcements) > 0 {
		b.saidAt = j.announcements[int(said.Index)%len(j.announcements)]
	}
	before := allocated()
	err := j.run(t, b)
	if used := allocated() - before; used > mostBytes {
		t.Fatalf("it allocated %d MiB", used>>20)
	}
	return err
}

func (j *Job) run(t testing.TB, b *backend) error {
	comm, err := communicator.New(t.Context(), b, communicator.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = comm.Close() }()
	return j.work(t.Context(), comm)
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
