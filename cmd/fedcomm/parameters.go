package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/training"
	"github.com/fedcomm/fedcomm/internal/boost/model"
	"github.com/fedcomm/fedcomm/internal/boost/params"
	"github.com/fedcomm/fedcomm/internal/boost/study"
)

// parameterFlags adds a flag for each named training parameter, or for all if none is named. Its value in t is its default.
func parameterFlags(cmd *cobra.Command, t *training.Training, names ...string) {
	f, p := cmd.Flags(), &t.Params
	for _, parameter := range params.Table {
		name, usage := parameter.Name, p.Text(parameter.Usage)
		if names != nil && !slices.Contains(names, name) {
			continue
		}
		switch field := parameter.Field(p).(type) {
		case *string:
			f.StringVar(field, name, *field, usage)
		case *[]string:
			f.StringSliceVar(field, name, *field, usage)
		case *bool:
			f.BoolVar(field, name, *field, usage)
		case *int:
			f.IntVar(field, name, *field, usage)
		case *int64:
			f.Int64Var(field, name, *field, usage)
		case *float64:
			f.Float64Var(field, name, *field, usage)
		case **study.Schema:
			f.StringVar(&t.SchemaFile, name, "", usage)
		case **model.Model:
			f.StringVar(&t.InitModelFile, name, "", usage)
		}
		if parameter.Auto != "" {
			f.Lookup(name).DefValue = parameter.Auto
		}
		if name == "objective" {
			completeObjectives(cmd)
		}
	}
}

func completeObjectives(cmd *cobra.Command) {
	var objectives []string
	for _, objective := range model.Objectives {
		objectives = append(objectives, string(objective))
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("objective", cobra.FixedCompletions(objectives, cobra.ShellCompDirectiveNoFileComp)))
}
