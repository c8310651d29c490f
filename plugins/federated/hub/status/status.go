// Package status describes what a hub is doing, as its status page and metrics show it.
package status

import "time"

// Snapshot is the state of a hub at one moment. The totals count from its start.
type Snapshot struct {
	Jobs                                  []Job // gathering or running, oldest first
	JobsStarted, JobsFinished, JobsFailed int64
	// BytesReceived and BytesSent count the bodies of frames.
	BytesReceived, BytesSent int64
	BytesHeld                int64

	Ended   []Ended  // the latest jobs that ran or failed, newest first
	Rosters []Roster // those in force
}

// Ended is a job that is over.
type Ended struct {
	Roster, Name string
	Created, At  time.Time
	Failure      string // empty if it finished
}

// Job is one job in a [Snapshot].
type Job struct {
	Roster  string // the fingerprint
	Name    string // as the parties set it: any text
	Created time.Time
	Started bool // false while it waits for parties to join
	Masked  bool
	Groups  int
	// Call is the oldest call that waits for a party, such as
	// "call 7 (allreduce sum of 1024 int64)", or empty if none does.
	Call      string
	BytesHeld int64
	Parties   []Party // in rank order
}

// Party is one party of a [Job].
type Party struct {
	Name      string
	Joined    bool
	Connected bool
	Left      bool
	Address   string // while it is connected
	Links     int    // how many it has made; more than 1 means that it came back
	// Awaited says that others are waiting for it now, to join or in a call, and
	// AwaitedFor since how long.
	Awaited    bool
	AwaitedFor time.Duration
	// Delay is how long it has kept others waiting in calls, in all.
	Delay                    time.Duration
	BytesReceived, BytesSent int64 // from it, and to it
}

// Roster is one federation in a [Snapshot].
type Roster struct {
	Fingerprint string
	Names       []string
	Agents      []Agent // those that are online, in the roster's order
}

// Agent is a party's agent that has a link to the hub.
type Agent struct {
	Name, Address string
	Since         time.Time
}
