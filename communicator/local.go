package communicator

import "context"

// Local returns a world of one, which needs no plugin.
func Local() *Comm {
	c, err := NewLocal(Options{})
	if err != nil {
		panic(err) // only a timeline can fail in a world of one
	}
	return c
}

// NewLocal is [Local] with options.
func NewLocal(options Options) (*Comm, error) { return New(context.Background(), local{}, options) }

type local struct{}

func (local) Info() Info   { return Info{Name: "local", Size: 1} }
func (local) Abort(*Error) {}
func (local) Close() error { return nil }

// Comm refuses a rank as its own peer, so no message gets this far.
func (local) Send(context.Context, int, uint64, []byte) error { return ErrInvalid }

func (local) Receive(context.Context, int, uint64, []byte) (int, error) { return 0, ErrInvalid }
