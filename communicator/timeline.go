package communicator

import (
	"cmp"
	"fmt"

	"github.com/fedcomm/fedcomm/internal/collective/timeline"
)

// startTimeline opens the trace that the options ask for, if any.
func (w *world) startTimeline() (err error) {
	options := w.options
	if options.Timeline == "" {
		return nil
	}
	who := w.info.Describe(w.info.Rank)
	w.timeline, err = timeline.Open(timeline.Options{
		Path: options.Timeline, Rank: w.info.Rank, Process: who, Cycles: options.TimelineCycles,
		Failed: func(err error) { options.Logger.Warn("the timeline stops here, and the job goes on", "error", err) },
	})
	if err != nil {
		// The path stays with this party.
		w.backend.Abort(Errorf(ErrAborted, w.info.Rank, "%s cannot write its timeline; see why in its log", who))
		return Errorf(ErrInvalid, NoRank, "%s cannot write its timeline: %v; set COMMUNICATOR_TIMELINE to a new file in a folder that exists", who, err)
	}
	return nil
}

func (w *world) trackOf(members Membership) *timeline.Track {
	return w.timeline.Track(cmp.Or(members.Name, "world"))
}

// traceCall begins the prepared call's step on the group's track.
func (c *Comm) traceCall(bytes int) {
	name := c.call.Kind.String()
	if c.call.Kind.Reduces() {
		name += " " + c.call.Operator.String()
	}
	if c.call.Kind != KindBarrier {
		name += " " + c.call.Type.String()
	}
	c.track.Begin(name, timeline.Arg{Name: "call", Value: int(c.call.Number)}, timeline.Arg{Name: "bytes", Value: bytes})
}

// traceTransfer starts the span of a send, or of a receive into so many bytes.
func (c *Comm) traceTransfer(r route, bytes int) *timeline.Span {
	if c.track == nil {
		return nil
	}
	verb, size := "receive from", "room"
	if r.sending {
		verb, size = "send to", "bytes"
	}
	return c.world.timeline.Span(fmt.Sprintf("%s %s%s", verb, c.Describe(r.peer), c.inGroup()),
		timeline.Arg{Name: "tag", Value: r.tag}, timeline.Arg{Name: size, Value: bytes})
}
