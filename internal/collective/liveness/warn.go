package liveness

import "time"

// WarnEvery is how long a wait with that limit stays silent between warnings.
func WarnEvery(limit time.Duration) time.Duration { return min(limit/5, 30*time.Second) }
