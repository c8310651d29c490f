package tcp

import "github.com/fedcomm/fedcomm/communicator"

// membership is what one rank knows of who is still in the job. It has no socket,
// lock or clock.
//
// The job runs until it fails or this rank closes, and only the first of those
// counts. Each other rank is present, and then has left for good: with a goodbye,
// or by being lost, which fails the job.
//
// Every rank keeps a control link to the coordinator: rank 0, or once that has left
// the lowest rank that remains. So a death is seen at once, and news has a way to
// all ranks. A rank passes on a failure before it says goodbye, and so is never
// blamed for leaving because of one.
type membership struct {
	self        int
	left        []bool
	coordinator int
	departed    []int // the ranks that said goodbye, in the order heard
	relayed     int   // how many of them this rank has passed on, as the coordinator
	failure     *communicator.Error
	closing     bool
}

// notice is news of the job, as it travels between ranks.
type notice struct {
	Failure  *communicator.Error `json:",omitempty"`
	Departed []int               `json:",omitempty"`
}

// fail records the job's failure, and reports whether that is news.
func (m *membership) fail(cause *communicator.Error) bool {
	if m.failure != nil || m.closing {
		return false
	}
	m.failure = cause
	return true
}

// depart records another rank's goodbye. It reports whether this rank now has work
// that no earlier goodbye gave it: to find a new coordinator, or to pass the news on.
func (m *membership) depart(rank int) bool {
	if m.left[rank] {
		return false
	}
	m.left[rank] = true
	m.departed = append(m.departed, rank)
	return rank == m.coordinator || m.self == m.coordinator && len(m.departed) == m.relayed+1
}

// passOver moves the coordinator's role past a rank that has left or cannot be reached.
func (m *membership) passOver(rank int) { m.coordinator = max(m.coordinator, rank+1) }

// takeUnrelayed returns the goodbyes that this rank must now pass on.
func (m *membership) takeUnrelayed() []int {
	if m.self != m.coordinator {
		return nil
	}
	ranks := m.departed[m.relayed:]
	m.relayed = len(m.departed)
	return ranks
}

// soFar returns all that the rank at the end of a new link may have missed.
func (m *membership) soFar() (news notice, some bool) {
	return notice{m.failure, m.departed}, m.failure != nil || len(m.departed) > 0
}

func hasLeft(rank int) error {
	return communicator.Errorf(communicator.ErrPeerLeft, rank, "rank %d has left the job; keep it open until the others are done with it", rank)
}
