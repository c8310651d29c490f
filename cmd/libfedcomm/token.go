package main

// #include "glue.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
)

var errCancelled = errors.New("the caller cancelled it")

type token struct {
	ctx    context.Context
	cancel func()
}

var tokens handles[token]

// contextOf returns a token's context. A token that is gone was cancelled.
func contextOf(handle C.fedcomm_token) context.Context {
	switch handle {
	case C.FEDCOMM_NO_TOKEN:
		return context.Background()
	case C.FEDCOMM_UNTIL_SIGINT:
		return untilInterrupt()
	}
	if t, ok := tokens.objects.Load(handle); ok {
		return t.(token).ctx
	}
	return ended(errCancelled)
}

func ended(cause error) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(cause)
	return ctx
}

//export goTokenNew
func goTokenNew(parent C.fedcomm_token, seconds C.double, result *C.fedcomm_token) C.int {
	if result == nil {
		return status(errNoResult)
	}
	ctx, cancel := context.WithCancelCause(contextOf(parent))
	stop := func() bool { return false }
	if limit := float64(seconds) * float64(time.Second); limit >= 0 && limit < math.MaxInt64 {
		stop = time.AfterFunc(time.Duration(limit), func() {
			cancel(communicator.Errorf(communicator.ErrTimeout, communicator.NoRank, "timed out after the %v that the caller allowed; allow more if the other ranks are only slow", time.Duration(limit)))
		}).Stop
	}
	*result = tokens.add(token{ctx, func() {
		stop()
		cancel(errCancelled)
	}})
	return C.FEDCOMM_OK
}

//export goCancel
func goCancel(handle C.fedcomm_token) C.int {
	return tokens.end(handle, func(t token) error {
		t.cancel()
		return nil
	})
}

// interrupts holds the context that the next SIGINT ends. Counting the signals
// keeps one that came before a call from ending it, however late we hear of it.
var interrupts struct {
	sync.Mutex
	count  C.uint
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func renewAfter(count C.uint) {
	if interrupts.ctx != nil {
		if count == interrupts.count {
			return
		}
		interrupts.cancel(fmt.Errorf("%w with Ctrl-C", errCancelled))
	}
	interrupts.count = count
	interrupts.ctx, interrupts.cancel = context.WithCancelCause(context.Background())
}

// interruptPipe returns the descriptor by which the signal handler wakes Go.
var interruptPipe = sync.OnceValues(func() (int, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return 0, fmt.Errorf("cannot watch for Ctrl-C: %w; raise the limit on open files", err)
	}
	descriptor := int(w.Fd())
	go func() {
		defer w.Close() // keeps w from being collected
		for buf := make([]byte, 64); ; {
			if _, err := r.Read(buf); err != nil {
				return
			}
			interrupts.Lock()
			renewAfter(C.glue_interrupts())
			interrupts.Unlock()
		}
	}()
	return descriptor, syscall.SetNonblock(descriptor, true)
})

func untilInterrupt() context.Context {
	descriptor, err := interruptPipe()
	if err != nil {
		return ended(err)
	}
	interrupts.Lock()
	defer interrupts.Unlock()
	renewAfter(C.glue_watch_interrupts(C.int(descriptor)))
	return interrupts.ctx
}
