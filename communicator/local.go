package communicator

import "context"

// Local returns a world of one, which needs no plugin and reads no settings.
// For one that has a timeline or a GPU, give the factory COMMUNICATOR=local.
func Local() *Comm {
	c, err := New(context.Background(), local{}, Options{})
	if err != nil {
		panic(err) // a world of one has nobody to wait for
	}
	return c
}

// LocalBackend returns the backend of a world of one, for [New].
func LocalBackend() Backend { return local{} }

type local struct{}

func (local) Info() Info   { return Info{Name: "local", Size: 1} }
func (local) Abort(*Error) {}
func (local) Close() error { return nil }

// Comm refuses a rank as its own peer, so no message gets this far.
func (local) Send(context.Context, int, uint64, []byte) error { return ErrInvalid }

func (local) Receive(context.Context, int, uint64, []byte) (int, error) { return 0, ErrInvalid }
