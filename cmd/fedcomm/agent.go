package main

import (
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/agent"
	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/policy"
	"github.com/fedcomm/fedcomm/internal/settings"
)

func init() { commands = append(commands, agentCommand) }

func agentCommand() *cobra.Command {
	var file, inspection string
	var check bool
	cmd := &cobra.Command{
		Use:   "agent --policy FILE [--check] [SETTING=VALUE...]",
		Short: "Wait at a site, and join the jobs that its policy allows",
		Long: `Wait at a site, and join the jobs that other parties submit, if the site's policy allows
them. It dials out to the hub with the usual settings, opens no port, and takes no code
or path from anyone. Each job is a process of its own, with a folder among the results.
Every request and decision is added to agent.log there. A small policy:

  submitters = ["st-marys"]
  results = "results"
  [datasets.heart]
  path = "site.csv"
  allow_exact_sums = true`,
		Example: `  fedcomm agent --policy policy.toml --check
  fedcomm agent --policy policy.toml`,
		Args: onlySettings,
		RunE: func(cmd *cobra.Command, args []string) error {
			if inspection != "" {
				return agent.Inspect(cmd.Context(), inspection, cmd.OutOrStdout())
			}
			if file == "" {
				return usagef("give the site's policy with --policy")
			}
			a, err := newAgent(file, args)
			if err != nil {
				return err
			}
			if !check {
				return a.Run(cmd.Context())
			}
			explanation, err := a.Check(cmd.Context())
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write([]byte(explanation + "\nNothing was sent.\n"))
			return err
		},
	}
	f := cmd.Flags()
	f.StringVar(&file, "policy", "", "the site's policy `FILE`, in TOML")
	f.BoolVar(&check, "check", false, "read the data sets and explain the policy, without connecting")
	f.StringVar(&inspection, "inspect", "", "for the agent's own use")
	f.Lookup("inspect").Hidden = true
	return cmd
}

func newAgent(file string, args []string) (*agent.Agent, error) {
	p, err := policy.Load(file)
	if err != nil {
		return nil, err
	}
	values, err := resolve(args)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	level := hclog.LevelFromString(values[settings.LogLevel].Text)
	return agent.New(p, values, self, hclog.New(&hclog.LoggerOptions{Name: "agent", Level: level, TimeFormat: "2006-01-02 15:04:05"}))
}
