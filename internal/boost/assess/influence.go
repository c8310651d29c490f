package assess

// An influence says how far a little more weight in each cell of a table's ranks would move the AUC
// or the concordance. Both are the share of pairs that are in order, so this is DeLong's method.
type influence [][]float64

// A pairing counts the pairs of one statistic, in all and for each cell.
type pairing struct {
	ranks                ranks
	ordered, pairs       influence
	allOrdered, allPairs float64
}

func (r ranks) newInfluence() (zeros influence) {
	for _, cells := range r {
		zeros = append(zeros, make([]float64, len(cells)))
	}
	return zeros
}

func newPairing(r ranks) *pairing {
	return &pairing{ranks: r, ordered: r.newInfluence(), pairs: r.newInfluence()}
}

// add pairs the positive rows of one slice with the negative or the positive rows of another, which should score lower.
func (p *pairing) add(first, second, kind int) {
	for a := 1; a < len(p.ranks[first]); a += 2 {
		for b := kind; b < len(p.ranks[second]); b += 2 {
			order := 0.5
			if a/2 > b/2 {
				order = 1
			} else if a/2 < b/2 {
				order = 0
			}
			high, low := float64(p.ranks[first][a]), float64(p.ranks[second][b])
			p.pairs[first][a] += low
			p.pairs[second][b] += high
			p.ordered[first][a] += float64(low * order)
			p.ordered[second][b] += float64(high * order)
			p.allPairs += float64(high * low)
			p.allOrdered += float64(high * low * order)
		}
	}
}

// pairings has one for each output that has any pair, or one for Cox.
func (t *table) pairings() (all []*pairing) {
	p := newPairing(t.ranks)
	for first := range t.ranks {
		p.add(first, first, 0)
		for later := first + 1; t.times != nil && later < len(t.ranks); later++ {
			p.add(first, later, 0)
			p.add(first, later, 1)
		}
		if p.allPairs > 0 && (t.times == nil || first == len(t.ranks)-1) {
			all = append(all, p)
			p = newPairing(t.ranks)
		}
	}
	return all
}

// influence also returns the statistic itself, as the table's ranges give it. It is nil if there are no pairs.
func (t *table) influence() (total influence, statistic float64) {
	all := t.pairings()
	if all == nil {
		return nil, 0
	}
	total = t.ranks.newInfluence()
	for _, p := range all {
		share := p.allOrdered / p.allPairs
		statistic += share / float64(len(all))
		for slice, cells := range total {
			for i := range cells {
				cells[i] += (p.ordered[slice][i] - float64(share*p.pairs[slice][i])) / p.allPairs / float64(len(all))
			}
		}
	}
	return total, statistic
}
