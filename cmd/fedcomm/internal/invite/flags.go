package invite

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/fedcomm/fedcomm/internal/boost/params"
)

// Flags holds the values of each flag that travels, by its name. Only a list has more than one.
type Flags map[string][]string

// Commands are those that can be submitted.
var Commands = []string{"train", "cv", "describe"}

// A Kind says what a flag's value is, and so how a site checks it.
type Kind int

// The kinds. A flag of no kind stays with the submitter, and a site refuses it.
const (
	Local   Kind = iota
	Number       // a parameter that holds one
	Switch       // true
	Word         // short text that is no path
	Column       // a column that the site offers
	Columns      // several
	Signs        // columns, each with a direction
	Grid         // numeric parameters, each with several values
	Digest       // stands for a file, which the site must already hold
	Output       // true, for a file that each party writes under a name of its own
)

// textKinds has each parameter that is no number or switch. One that is not here does not travel.
var textKinds = map[string]Kind{
	"label": Column, "weight": Column, "exposure": Column, "event": Column, "categorical": Columns, "monotone": Signs,
	"objective": Word, "positive-class": Word, "schema": Digest, "init-model": Digest,
}

// commandKinds has the flags that parties must share, though they are not in the parameter table.
var commandKinds = map[string]map[string]Kind{
	"train": {"ignore": Columns, "report": Output},
	"cv": {
		"ignore": Columns, "report": Output, "model": Output,
		"folds": Number, "grid": Grid, "group": Column, "leave-site-out": Switch,
	},
	"describe": {"ignore": Columns, "report": Output, "by": Column},
}

// describeParameters are the only ones of the table that describe has.
var describeParameters = []string{"categorical", "schema", "epsilon", "delta", "colluders"}

// KindOf returns the kind of a command's flag.
func KindOf(command, flag string) Kind {
	if kind, ok := commandKinds[command][flag]; ok {
		return kind
	}
	parameter, ok := params.Find(flag)
	if !ok || commandKinds[command] == nil || command == "describe" && !slices.Contains(describeParameters, flag) {
		return Local
	}
	switch parameter.Field(new(params.Params)).(type) {
	case *int, *int64, *float64:
		return Number
	case *bool:
		return Switch
	}
	return textKinds[flag]
}

// Travels reports whether any command sends a flag of that name.
func Travels(flag string) bool {
	return slices.ContainsFunc(Commands, func(command string) bool { return KindOf(command, flag) != Local })
}

// FileDigest returns the SHA-256 by which a model is named.
func FileDigest(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}
