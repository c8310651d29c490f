package communicator

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// Code is a kind of failure, for use with [errors.Is]. The values travel on the wire.
type Code uint8

// The kinds of failure.
const (
	ErrFailed      Code = iota // none of the kinds below
	ErrMismatch                // ranks disagree about a call
	ErrPeerLost                // a rank died or cannot be reached
	ErrPeerLeft                // a rank closed its communicator while others still needed it
	ErrTimeout                 // a limit ran out
	ErrAborted                 // a rank aborted the job, or gave up a call
	ErrPluginDied              // this rank's plugin process crashed or froze
	ErrUnsupported             // the backend or the type cannot do this
	ErrClosed                  // this communicator is closed
	ErrInvalid                 // the arguments or settings make no sense
	ErrOverflow                // an integer sum does not fit its type, and the backend cannot wrap
	ErrTampered                // data was altered on its way
)

var codeNames = [...]string{
	"failed", "mismatch", "peer lost", "peer left", "timeout", "aborted", "plugin died",
	"unsupported", "closed", "invalid", "overflow", "tampered",
}

func (c Code) Error() string {
	if int(c) >= len(codeNames) {
		return codeNames[ErrFailed]
	}
	return codeNames[c]
}

// NoRank is the Rank of an [Error] that is no rank's fault.
const NoRank = -1

// Error is a failure that keeps its kind and its rank across processes.
type Error struct {
	Code    Code
	Rank    int    // the first rank at fault, counted in the world and not in a group; or NoRank
	Message string // the cause, the rank or party, and the remedy
}

// Errorf builds an Error. Messages often quote other parties, so it replaces
// the control characters that could drive a terminal.
func Errorf(code Code, rank int, format string, args ...any) *Error {
	message := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' {
			return ' '
		}
		return r
	}, fmt.Sprintf(format, args...))
	return &Error{Code: code, Rank: rank, Message: message}
}

// Invalidf returns an [ErrInvalid] that blames no rank.
func Invalidf(format string, args ...any) *Error { return Errorf(ErrInvalid, NoRank, format, args...) }

// Closed returns the [ErrClosed] of a call that comes after Close.
func Closed() *Error {
	return Errorf(ErrClosed, NoRank, "this communicator is closed; make calls before Close, or open another")
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the Code.
func (e *Error) Unwrap() error { return e.Code }

// AsError flattens err, which must not be nil, for sending to another process.
// It keeps the whole text, and the code and rank of any Error inside.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return Errorf(e.Code, e.Rank, "%v", err)
	}
	code, _ := errors.AsType[Code](err)
	return Errorf(code, NoRank, "%v", err)
}

// Mismatch reports that two world ranks made different calls, and blames the second.
func (i Info) Mismatch(rank int, call Header, other int, otherCall Header) *Error {
	return Errorf(ErrMismatch, other,
		"ranks disagree: %s made %v, but %s made %v; every rank must make the same calls in the same order",
		i.Describe(rank), call, i.Describe(other), otherCall)
}

// Describe names a world rank for people: "rank 2", or "st-marys (rank 2)".
func (i Info) Describe(rank int) string {
	if rank >= 0 && rank < len(i.Names) {
		return fmt.Sprintf("%s (rank %d)", i.Names[rank], rank)
	}
	return fmt.Sprintf("rank %d", rank)
}

// DescribeAll names the first few of some world ranks.
func (i Info) DescribeAll(ranks []int) string {
	const most = 8
	var names []string
	for _, rank := range ranks[:min(len(ranks), most)] {
		names = append(names, i.Describe(rank))
	}
	if len(ranks) > most {
		names = append(names, fmt.Sprintf("and %d more", len(ranks)-most))
	}
	return strings.Join(names, ", ")
}
