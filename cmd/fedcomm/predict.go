package main

import (
	"errors"
	"runtime"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/internal/datafile"
)

func init() { commands = append(commands, predictCommand) }

func predictCommand() *cobra.Command {
	var s training.Scoring
	var keep []string
	cmd := &cobra.Command{
		Use:   "predict --model FILE --data FILE [flags]",
		Short: "Write a model's predictions for a file, as CSV",
		Long: `Write a model's predictions for a file to standard output, as CSV with one row for
each of the file's. The column "prediction" holds the class or the number. A binary
model adds "probability", and a multiclass one "probability_CLASS" for each class.
A model with an exposure predicts for the row's own, and adds the "rate" for one unit.
A cox model predicts a hazard ratio.`,
		Example: "  fedcomm predict --model model.json --data patients.csv --keep id > predictions.csv",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return s.Predict(cmd.Context(), keep) },
	}
	scoringFlags(cmd, &s)
	cmd.Flags().StringSliceVar(&keep, "keep", nil, "`COLUMNS` to copy into the output, such as an id")
	cmd.Flags().BoolVar(&s.RateOnly, "rate-only", false, "write only the rate, for a file without the model's exposure column")
	cmd.MarkFlagsMutuallyExclusive("rate-only", "exposure")
	return cmd
}

func scoringFlags(cmd *cobra.Command, s *training.Scoring) {
	s.Out, s.Log = cmd.OutOrStdout(), cmd.ErrOrStderr()
	cmd.Flags().StringVar(&s.Model, "model", "", "`FILE` that fedcomm train wrote")
	cobra.CheckErr(cmd.MarkFlagRequired("model"))
	dataFlags(cmd, &s.Data, &s.Reading)
	cmd.Flags().StringVar(&s.Exposure, "exposure", "", "`COLUMN` of exposures (default: as in training)")
}

// dataFlags adds the flags of every command that reads rows.
func dataFlags(cmd *cobra.Command, path *string, r *training.Reading) {
	f := cmd.Flags()
	f.StringVar(path, "data", "", "`FILE` of rows: CSV or TSV (plain or gzip), Parquet or .xlsx")
	cobra.CheckErr(cmd.MarkFlagRequired("data"))
	f.Func("decimal", "the file's decimal `MARK`, point or comma (default: as its numbers show)", func(value string) error {
		marks := map[string]datafile.Decimal{"point": datafile.DecimalPoint, "comma": datafile.DecimalComma}
		r.Decimal = marks[value]
		if r.Decimal == datafile.AnyDecimal {
			return errors.New("it must be point or comma")
		}
		return nil
	})
	f.StringVar(&r.Sheet, "sheet", "", "`NAME` of the workbook's sheet to read")
	f.StringVar(&r.Encoding, "encoding", "", "`NAME` of a text file's legacy code page, such as windows-1252")
	f.StringToStringVar(&r.Rename, "rename", nil, "read a column under another name, as `OLD=NEW`; may be repeated")
	f.Lookup("rename").DefValue = ""
	r.Threads = runtime.GOMAXPROCS(0)
	f.Func("threads", "`NUMBER` of threads (default: all cores)", func(value string) error {
		n, err := strconv.Atoi(value)
		if err != nil || n < 0 || n > 1024 {
			return errors.New("it must be a number from 0 to 1024")
		}
		if n > 0 {
			r.Threads = n
		}
		return nil
	})
}
