package private

import (
	"fmt"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/boost/exactmath"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/zcdp"
)

// A Guarantee is what a run promises. It is the same at every party.
type Guarantee model.Guarantee

// NewGuarantee decides how many parties' noise must be enough. Where a party's own share of a sum might be seen, that is one.
func NewGuarantee(p params.Privacy, parties int, masked bool) Guarantee {
	p = p.WithDefaults()
	g := Guarantee{Epsilon: p.Epsilon, Delta: p.Delta, Rho: zcdp.Rho(p.Epsilon, p.Delta), Parties: parties, Colluders: parties - 1}
	if masked && (p.Colluders < communicator.MaskNeighbours || parties <= communicator.MaskNeighbours+1) {
		g.Colluders = min(p.Colluders, parties-1)
	}
	const roundUp = 1.005 // so that three digits never understate it
	g.Statement = fmt.Sprintf(statement, g.Epsilon, g.Delta, exactmath.Exp(g.Epsilon)*roundUp, g.against())
	return g
}

const statement = "This result has differential privacy with epsilon %v and delta %v for each row. " +
	"Adding any one row to a party's data, or removing it, changes the chance of any outcome by a factor of at most %.3g, plus delta. " +
	"That covers the result and all that the parties sent to make it, even if the row is used for both training and validation. %s " +
	"A person with several rows, at one party or at several, is protected less, and each further run on the same rows adds to the loss. " +
	"Not protected are facts about groups of people or a whole site, the schema and the parameters, which parties took part, " +
	"how long they took, and that a party could not start. The design and its code have had no outside review."

func (g Guarantee) against() string {
	switch {
	case g.Parties == 1:
		return "One party made it alone, and this holds against everyone who cannot read that party's files."
	case g.Colluders == g.Parties-1:
		return fmt.Sprintf("Each of the %d parties added all the noise that its own rows need, so this holds against everyone else, "+
			"even the hub and all the other parties together.", g.Parties)
	}
	return fmt.Sprintf("This holds against anyone who gets the result, and against the hub together with up to %d of the %d parties, "+
		"even if they cheat. It is weaker if more parties than that pool what they know or leave out their noise.", g.Colluders, g.Parties)
}
