package chunk

// Each visits the blocks of chunk j that are not empty, until visit fails. It
// gives, in bytes, each one's place in the buffer, its place when the chunk is
// laid out back to back, and its length.
func (p *Plan) Each(j int, visit func(block, at, packed, n int) error) error {
	packed := 0
	for block := range p.Blocks() {
		lo, hi := p.Span(j, block)
		if lo == hi {
			continue
		}
		if err := visit(block, lo, packed, hi-lo); err != nil {
			return err
		}
		packed += hi - lo
	}
	return nil
}

// Counts appends the number of elements in each block of chunk j, and returns their sum too.
func (p *Plan) Counts(j int, counts []int) (_ []int, total int) {
	for block := range p.Blocks() {
		lo, hi := p.Span(j, block)
		counts = append(counts, (hi-lo)/p.elem)
		total += (hi - lo) / p.elem
	}
	return counts, total
}
