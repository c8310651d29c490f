package main

import (
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/invite"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/submit"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/internal/settings"
)

func init() { commands = append(commands, submitCommand, guardCommand) }

func guardCommand() *cobra.Command {
	return &cobra.Command{
		Use: submit.GuardCommand, Short: "For submit's own use", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return submit.Guard(cmd.Context(), cmd.InOrStdin()) },
	}
}

type submitFlags struct {
	submit.Options
	dataset      string
	program      submit.Program
	list, asJSON bool
}

func submitCommand() *cobra.Command {
	s := submitFlags{Options: submit.Options{Stdout: os.Stdout, Stderr: os.Stderr}}
	cmd := &cobra.Command{
		Use:   "submit (--dataset NAME | --program NAME | --list) [flags] [SETTING=VALUE...] [-- COMMAND...]",
		Short: "Run a command here, and have the other parties' agents join it",
		Long: `Run train, cv or describe here, and invite the other parties' agents to join it on their
data set of that name. Only the flags that parties must share travel, and no path does.
Without --data, this party brings no rows. The job resumes by itself if a site dies, and
Ctrl-C ends it everywhere. If a site's policy refuses, the exit status is 3.

With --program, each site starts its own program of that name. COMMAND is then what this
party runs beside them, if it takes part.`,
		Example: `  fedcomm submit --list
  fedcomm submit --dataset heart -- train --data mine.csv --label disease --model model.json
  fedcomm submit --program xgboost --parameters parameters.json -- python3 train.py`,
		RunE: func(cmd *cobra.Command, args []string) error { return s.run(cmd, args) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&s.dataset, "dataset", "", "`NAME` of the data set in the sites' policies")
	f.StringVar(&s.program.Name, "program", "", "`NAME` of the program in the sites' policies")
	f.StringVar(&s.program.Parameters, "parameters", "", "JSON `FILE` for the program")
	f.StringSliceVar(&s.Parties, "parties", nil, "`NAMES` of the parties to invite (default: all)")
	f.DurationVar(&s.Wait, "wait", 15*time.Minute, "how long to wait for a site that drops out")
	f.IntVar(&s.Resumes, "resumes", 3, "the most times that an interrupted job resumes")
	f.BoolVar(&s.list, "list", false, "show who is online, and what each offers")
	f.BoolVar(&s.asJSON, "json", false, "print that list as JSON")
	f.SetInterspersed(false)
	cmd.MarkFlagsMutuallyExclusive("dataset", "program", "list")
	return cmd
}

func (s *submitFlags) run(cmd *cobra.Command, args []string) error {
	// A closed terminal ends the job everywhere too. Under nohup it ends nothing.
	if !signal.Ignored(syscall.SIGHUP) {
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
		defer stop()
		cmd.SetContext(ctx)
	}
	var given []string
	for len(args) > 0 && settings.IsArgument(args[0]) {
		given, args = append(given, args[0]), args[1:]
	}
	if len(args) > 0 && args[0] == "--" {
		args = args[1:]
	}
	switch {
	case s.dataset == "" && s.program.Name == "" && !s.list:
		return usagef("give --dataset NAME or --program NAME before the command; --list shows what the sites offer")
	case s.program.Parameters != "" && s.program.Name == "":
		return usagef("--parameters is for --program; a command's flags go after its name")
	case s.asJSON && !s.list:
		return usagef("here --json is for --list; a command's flags go after its name")
	case s.list && len(args) > 0:
		return usagef("--list takes no command; give --dataset to run one")
	case s.Wait <= 0 || s.Resumes < 0:
		return usagef("--wait must be above 0, and --resumes 0 or more")
	case s.list || s.program.Name != "":
		return s.runOther(cmd, given, args)
	case len(args) == 0 || !slices.Contains(invite.Commands, args[0]):
		return usagef("give train, cv or describe after --, with its flags")
	}
	own, _, err := cmd.Root().Find(args[:1])
	if err != nil {
		return err
	}
	own.InitDefaultHelpFlag()
	command, err := parseCommand(own, args[1:])
	if err != nil {
		return err
	}
	if command.Given["help"] != nil {
		return own.Help()
	}
	if err := s.resolve(append(given, own.Flags().Args()...)); err != nil {
		return err
	}
	return command.Run(cmd.Context(), s.Options, s.dataset)
}

func (s *submitFlags) runOther(cmd *cobra.Command, given, command []string) error {
	if err := s.resolve(given); err != nil {
		return err
	}
	if s.list {
		return submit.List(cmd.Context(), s.Options, s.asJSON)
	}
	s.program.Command = command
	return s.program.Run(cmd.Context(), s.Options)
}

func (s *submitFlags) resolve(args []string) (err error) {
	s.Settings, err = resolve(args)
	if s.Parties == nil {
		s.Parties = strings.Split(s.Settings["COMMUNICATOR_PARTIES"].Text, ",")
	}
	s.Parties = strings.Fields(strings.Join(s.Parties, " "))
	return err
}

// parseCommand finds a command's mistakes before any site is asked.
func parseCommand(own *cobra.Command, args []string) (c submit.Command, err error) {
	f := own.Flags()
	c = submit.Command{Name: own.Name(), Given: invite.Flags{}}
	err = f.ParseAll(args, func(flag *pflag.Flag, value string) error {
		c.Args = append(c.Args, "--"+flag.Name+"="+value)
		if err := f.Set(flag.Name, value); err != nil {
			return err
		}
		c.Given[flag.Name] = flagValues(flag, value)
		return nil
	})
	if err != nil {
		return c, usagef("%s: %w", c.Name, suggestFlag(own, err))
	}
	switch err := onlySettings(own, f.Args()); {
	case c.Given["help"] != nil:
	case err != nil:
		return c, usagef("%s: %w", c.Name, err)
	case c.Given["check"] != nil:
		return c, usagef("--check connects to nobody, so run it without submit")
	case c.Name != "describe" && c.Given["label"] == nil:
		return c, usagef("%s: give the column to predict with --label; `fedcomm submit --list` shows the sites' columns", c.Name)
	case c.Name == "train" && c.Given["model"] == nil:
		return c, usagef("train: give the file to write with --model")
	}
	c.Parse = func(args []string) (training.Training, error) { return parseTask(c.Name, args) }
	c.Executable, err = os.Executable()
	return c, err
}

// flagValues returns what a flag holds, having last been given text.
func flagValues(flag *pflag.Flag, text string) []string {
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		return list.GetSlice()
	}
	if flag.Value.Type() == "func" {
		return []string{text}
	}
	return []string{flag.Value.String()}
}
