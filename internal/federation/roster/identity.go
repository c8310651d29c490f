package roster

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
)

// Identity is one party's place in a federation.
type Identity struct {
	Roster *Roster
	Key    ed25519.PrivateKey
	Rank   int // in the job
	// Selection holds the places in the roster of the job's parties, or is nil if all take part.
	Selection []int
}

// LoadIdentity reads a roster and a private key, which must be one of its parties'.
func LoadIdentity(rosterFile, keyFile string) (Identity, error) {
	r, err := Load(rosterFile)
	if err != nil {
		return Identity{}, WithPathAdvice(err, "COMMUNICATOR_ROSTER")
	}
	key, err := LoadKey(keyFile)
	if err != nil {
		return Identity{}, WithPathAdvice(err, "COMMUNICATOR_KEY")
	}
	public := key.Public().(ed25519.PublicKey)
	switch rank := r.Rank(public); {
	case r.Hub.Key.Equal(public):
		return Identity{}, fmt.Errorf("%s is the hub's key; set COMMUNICATOR_KEY to this party's own", keyFile)
	case rank < 0:
		return Identity{}, fmt.Errorf("the key %s is not in the roster %s (fingerprint %s); use the key whose .pub file went into it, or have the roster made again with this one",
			keyFile, rosterFile, r.Fingerprint())
	default:
		return Identity{Roster: r, Key: key, Rank: rank}, nil
	}
}

// WithPathAdvice adds the remedy, if err says that the file which setting names cannot be read.
func WithPathAdvice(err error, setting string) error {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%w; set %s to a file that this user can read, by its full path", err, setting)
	}
	return err
}

// CheckSet reports settings that lack the roster or the key.
func CheckSet(rosterFile, keyFile string) error {
	switch {
	case rosterFile == "" && keyFile == "":
		return errors.New("the federated communicator needs COMMUNICATOR_ROSTER and COMMUNICATOR_KEY; " +
			"make them with `fedcomm keygen` and `fedcomm roster`, or try it on one machine with `fedcomm run`")
	case rosterFile == "":
		return errors.New("COMMUNICATOR_ROSTER is not set; set it to the federation's roster file, as made by `fedcomm roster`")
	case keyFile == "":
		return errors.New("COMMUNICATOR_KEY is not set; set it to this party's .key file, whose .pub file went into the roster")
	}
	return nil
}

// FromSettings loads the identity that settings name, and finds the hub's address. It
// refuses a rank or a world size that contradicts the roster; -1 and 0 mean none is set.
func FromSettings(settings map[string]string, rank, size int) (id Identity, address string, err error) {
	rosterFile, keyFile := settings["COMMUNICATOR_ROSTER"], settings["COMMUNICATOR_KEY"]
	if err := CheckSet(rosterFile, keyFile); err != nil {
		return id, "", err
	}
	id, err = LoadIdentity(rosterFile, keyFile)
	if err != nil {
		return id, "", err
	}
	id, err = id.selectParties(settings["COMMUNICATOR_PARTIES"])
	if err != nil {
		return id, "", err
	}
	source := "the roster"
	if id.Selection != nil {
		source = "COMMUNICATOR_PARTIES"
	}
	address = cmp.Or(settings["COMMUNICATOR_ADDRESS"], id.Roster.Address)
	switch parties, bad := id.Parties(), checkAddress(address); {
	case bad != nil:
		err = fmt.Errorf("COMMUNICATOR_ADDRESS: %w", bad)
	case rank >= 0 && rank != id.Rank:
		err = fmt.Errorf("the rank is set to %d, but %s gives %s rank %d; remove COMMUNICATOR_RANK, or use that rank's key", rank, source, parties[id.Rank].Name, id.Rank)
	case size > 0 && size != len(parties):
		err = fmt.Errorf("the world size is set to %d, but %s lists %d parties; remove COMMUNICATOR_WORLD_SIZE, or use another roster", size, source, len(parties))
	}
	return id, address, err
}
