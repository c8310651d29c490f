// Package chunk cuts a call's buffer into the chunks that backends work on.
// The cuts depend only on what every rank knows, so all ranks cut alike.
package chunk

import "errors"

// Plan locates the chunks of one call. A buffer without counts is cut into
// runs of one block each. One with counts has a block per rank, and each chunk
// takes an equal share of every block, so that all ranks have work in all chunks.
type Plan struct {
	elem, length int
	size, count  int
	starts       []int // in elements; empty without counts
}

// Reset plans a call of length elements of elem bytes, in chunks of at most
// size bytes. With counts, size must exceed len(counts)*elem.
func (p *Plan) Reset(elem, length int, counts []int, size int) {
	p.elem, p.length, p.size, p.count, p.starts = elem, length, size, 1, p.starts[:0]
	if counts != nil {
		at := 0
		for _, n := range counts {
			p.starts = append(p.starts, at)
			at += n
		}
		p.starts = append(p.starts, at)
	}
	if total := length * elem; total > size {
		// Rounding can add one element to each share.
		room := size - len(counts)*elem
		p.count = (total + room - 1) / room
	}
}

// Len is the number of chunks, at least 1.
func (p *Plan) Len() int { return p.count }

// Blocks is the number of blocks in each chunk.
func (p *Plan) Blocks() int { return max(1, len(p.starts)-1) }

// Span gives the bytes of the buffer that make up one block of chunk j.
func (p *Plan) Span(j, block int) (lo, hi int) {
	if len(p.starts) == 0 {
		return j * p.size, min((j+1)*p.size, p.length*p.elem)
	}
	start, n := p.starts[block], p.starts[block+1]-p.starts[block]
	return (start + p.share(n, j)) * p.elem, (start + p.share(n, j+1)) * p.elem
}

// share is n*j/count, in a form that cannot overflow.
func (p *Plan) share(n, j int) int { return n/p.count*j + n%p.count*j/p.count }

// errMisuse reports a backend that took or released chunks out of turn.
var errMisuse = errors.New("the backend took or released a chunk out of turn; report this to its author")

// Cursor tracks which chunks a backend holds.
type Cursor struct {
	Plan
	Taken, Released int
	held            [][][]byte
}

// Start begins a planned call, of which a backend may hold window chunks at once.
func (c *Cursor) Start(window int) {
	c.Taken, c.Released = 0, 0
	if len(c.held) != window {
		c.held = make([][][]byte, window)
	}
}

// Take claims the next chunk, and returns its block list for the caller to fill.
func (c *Cursor) Take() (j int, blocks [][]byte, err error) {
	if c.Taken == c.count || c.Taken-c.Released == len(c.held) {
		return 0, nil, errMisuse
	}
	j = c.Taken
	c.Taken++
	list := &c.held[j%len(c.held)]
	if cap(*list) < c.Blocks() {
		*list = make([][]byte, c.Blocks())
	}
	*list = (*list)[:c.Blocks()]
	return j, *list, nil
}

// Pack fills blocks with chunk j laid out back to back in mem.
func (c *Cursor) Pack(j int, blocks [][]byte, mem []byte) {
	for b := range blocks {
		lo, hi := c.Span(j, b)
		blocks[b], mem = mem[:hi-lo:hi-lo], mem[hi-lo:]
	}
}

// Release gives up the oldest chunk held.
func (c *Cursor) Release() error {
	if c.Released == c.Taken {
		return errMisuse
	}
	clear(c.held[c.Released%len(c.held)]) // or the list would keep the caller's buffer alive
	c.Released++
	return nil
}

// Finished is nil once every chunk was released.
func (c *Cursor) Finished() error {
	if c.Released != c.count {
		return errors.New("the backend reported success before it had released every chunk; report this to its author")
	}
	return nil
}

// Slices serves chunks straight from a whole buffer.
type Slices struct {
	Cursor
	Data []byte
}

// Next returns the blocks of the next chunk.
func (s *Slices) Next() ([][]byte, error) {
	j, blocks, err := s.Take()
	for b := range blocks {
		lo, hi := s.Span(j, b)
		blocks[b] = s.Data[lo:hi:hi]
	}
	return blocks, err
}
