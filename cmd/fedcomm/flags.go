package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fedcomm/fedcomm/internal/settings"
)

// xgboostNames are XGBoost's names for flags of ours that are spelt quite differently.
var xgboostNames = map[string]string{
	"eta": "learning-rate", "n-estimators": "rounds", "num-round": "rounds", "num-boost-round": "rounds", "reg-lambda": "lambda",
	"colsample-bytree": "colsample", "early-stopping-rounds": "early-stopping", "nthread": "threads", "n-jobs": "threads", "random-state": "seed",
}

// suggestFlag adds to the error for an unknown flag what the user may have meant.
func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	given := strings.ReplaceAll(strings.ToLower(unknown.GetSpecifiedName()), "_", "-")
	for _, s := range settings.Table {
		key := strings.ToLower(s.Name)
		long, takesArguments := strings.ReplaceAll(key, "_", "-"), strings.Contains(cmd.Use, "SETTING")
		switch {
		case long != given && long != "communicator-"+given:
		case takesArguments && !s.Secret: // other users can see arguments
			return fmt.Errorf("%w; that is a setting, so write %s=VALUE, or set the variable %s", err, key, s.Name)
		case takesArguments || cmd.Name() == "run":
			return fmt.Errorf("%w; that is a setting, so set the variable %s", err, s.Name)
		}
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden {
			names = append(names, f.Name)
		}
	})
	if ours, ok := xgboostNames[given]; ok {
		given = ours
	}
	if nearest := settings.Nearest(given, names); levenshtein.ComputeDistance(given, nearest) <= 2 {
		return fmt.Errorf("%w; did you mean --%s?", err, nearest) //nolint:staticcheck // it is a question
	}
	return err
}

// sizeFlag adds a flag that takes a number of bytes, with a unit.
func sizeFlag(cmd *cobra.Command, name string, bytes *int, usage string) {
	cmd.Flags().Func(name, fmt.Sprintf("%s (default %s)", usage, humanize.IBytes(uint64(*bytes))), func(text string) error {
		size, err := humanize.ParseBytes(text)
		if err != nil || size == 0 || size > 1<<50 {
			return errors.New("give a size such as 512MiB or 4GiB")
		}
		*bytes = int(size)
		return nil
	})
}
