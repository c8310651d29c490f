package datafile

import (
	"sync"
	"sync/atomic"

	"github.com/fedcomm/fedcomm/internal/boost/frame"
)

// A batch is one chunk's rows, on their way from the goroutine that splits lines to one that reads numbers.
type batch struct {
	start, rows int
	cells       []string // row after row, for the chosen columns
	bytes       int64    // that the cells hold on to
	pieces      []piece
	bad         []badCell // the first of each column
}

// parsers turn batches into pieces on several threads.
type parsers struct {
	r       *reader
	filling *batch
	batches []*batch
	work    chan *batch
	spare   chan []string
	workers sync.WaitGroup
	failed  atomic.Bool
}

func (r *reader) startParsers() *parsers {
	threads := min(max(r.spec.Threads, 1), 4) // one goroutine splits lines for no more than this
	p := &parsers{r: r, filling: new(batch), work: make(chan *batch, threads), spare: make(chan []string, 2*threads+2)}
	for range threads {
		p.workers.Go(func() {
			for b := range p.work {
				p.parse(b)
			}
		})
	}
	return p
}

func (p *parsers) add(row record) error {
	b := p.filling
	b.bytes += row.bytes + stringBytes*int64(len(p.r.columns))
	if err := p.r.memory.check(b.bytes); err != nil {
		return err
	}
	cells := b.cells
	for _, c := range p.r.columns {
		cells = append(cells, row.cells[c.field])
	}
	b.cells = cells
	b.rows++
	if b.rows < frame.ChunkRows {
		return nil
	}
	if err := p.r.memory.check(b.bytes + p.r.rowBytes(b.rows)); err != nil {
		return err
	}
	p.send()
	return nil
}

func (p *parsers) send() {
	b := p.filling
	p.r.memory.add(b.bytes + p.r.rowBytes(b.rows))
	p.batches = append(p.batches, b)
	p.filling = &batch{start: b.start + b.rows}
	p.work <- b
	select {
	case p.filling.cells = <-p.spare:
	default:
	}
}

func (p *parsers) parse(b *batch) {
	columns := p.r.columns
	b.pieces = make([]piece, len(columns))
	for i, c := range columns {
		piece := &b.pieces[i]
		piece.start, piece.values = b.start, make([]float32, b.rows)
		if c.Kind != frame.Number {
			c.words.Lock()
		}
		if row, problem := c.setAll(piece, b.cells[i:], len(columns)); problem != "" {
			b.bad = append(b.bad, badCell{b.start + row, c, problem})
			p.failed.Store(true)
		}
		if c.Kind != frame.Number {
			c.words.Unlock()
		}
	}
	p.r.memory.add(-b.bytes)
	p.spare <- b.cells[:0]
	b.cells = nil
}

// wait hands the pieces to their columns, or returns the bad cells of the first chunk that has any.
func (p *parsers) wait() []badCell {
	if p.filling.rows > 0 {
		p.send()
	}
	close(p.work)
	p.workers.Wait()
	for _, b := range p.batches {
		if b.bad != nil {
			return b.bad
		}
		for i, c := range p.r.columns {
			c.pieces = append(c.pieces, b.pieces[i])
		}
		b.pieces = nil
	}
	return nil
}
