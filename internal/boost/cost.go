package boost

import "github.com/fedcomm/fedcomm/internal/boost/params"

// BinningMemory estimates what it takes to copy the rows and bin the copy.
func (r *Rows) BinningMemory() int64 {
	const perCell, perRow = 4, 32
	s := r.shape()
	return s.Rows*(s.Features*perCell+perRow) + s.binning()
}

// BoosterMemory estimates what one more model on the dataset takes.
func (d *Dataset) BoosterMemory(p params.Params) int64 {
	p, s := p.Or(d.defaults), d.binnedShape()
	nodes := int64(p.Rounds) * s.Outputs * min(2<<p.MaxDepth, 2*d.Train.Total/int64(p.MinLeafRows)+1)
	return s.boosting(p) + nodes*bytesPerNode
}
