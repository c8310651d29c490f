package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

const introduction = `# Commands

~fedcomm help COMMAND~ gives the same flags, with examples. A command that joins a job also takes [settings](settings.md).
The exit status is 2 for wrong usage, and 3 if a site's policy refuses a job.
`

func TestReferencePage(t *testing.T) {
	const path = "../../docs/commands.md"
	var all []*cobra.Command
	for _, build := range commands {
		all = append(all, documented(build())...)
	}
	slices.SortFunc(all, func(a, b *cobra.Command) int { return cmp.Compare(a.CommandPath(), b.CommandPath()) })
	want := strings.ReplaceAll(introduction, "~", "`") + commandTable(all) + flagTables(all)
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if string(page) != want {
		t.Error("docs/commands.md differs from the commands' help; run `make generate`")
	}
}

// documented returns cmd and its subcommands, without help topics and without a parent that only leads to its child.
func documented(cmd *cobra.Command) (all []*cobra.Command) {
	for _, child := range cmd.Commands() {
		all = append(all, documented(child)...)
	}
	repeatsChild := len(all) == 1 && all[0].Short == cmd.Short
	if cmd.Runnable() && !cmd.Hidden && !repeatsChild {
		all = append(all, cmd)
	}
	return all
}

func commandTable(all []*cobra.Command) string {
	table := "\n| Command | What it does |\n|---|---|\n"
	for _, cmd := range all {
		use := cmd.CommandPath() + strings.Join(operand.FindAllString(flagSyntax.ReplaceAllString(cmd.Use, ""), -1), "")
		table += fmt.Sprintf("| `%s` | %s. |\n", use, cmd.Short)
	}
	return table
}

// flagTables has one table for each set of commands that share flags, the widest first, and one for all other flags.
func flagTables(all []*cobra.Command) string {
	var rows []string
	owners := map[string][]string{}
	for _, cmd := range all {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Hidden {
				return
			}
			row := flagRow(f)
			if owners[row] == nil {
				rows = append(rows, row)
			}
			owners[row] = append(owners[row], cmd.CommandPath())
		})
	}
	slices.SortStableFunc(rows, func(a, b string) int {
		return cmp.Or(cmp.Compare(len(owners[b]), len(owners[a])), slices.Compare(owners[a], owners[b]))
	})
	var shared string
	own := "\n## Flags of one command\n\n| Command | Flag | Default | Meaning |\n|---|---|---|---|\n"
	for i, row := range rows {
		names := strings.Join(owners[row], ", ")
		first := i == 0 || !slices.Equal(owners[row], owners[rows[i-1]])
		switch {
		case len(owners[row]) > 1 && first:
			shared += "\n## Flags of " + names + "\n\n| Flag | Default | Meaning |\n|---|---|---|\n" + row
		case len(owners[row]) > 1:
			shared += row
		case first:
			own += "| `" + names + "` " + row
		default:
			own += "| " + row
		}
	}
	return shared + own
}

var (
	flagSyntax    = regexp.MustCompile(`--[a-z]+ [A-Z]\S*|-n N`)
	operand       = regexp.MustCompile(` [A-Z]+(\.pub)?(\.\.\.)?`)
	statedDefault = regexp.MustCompile(` \(default:? (.*)\)$`)
	placeholder   = regexp.MustCompile("`([A-Z:=,]+)`")
	code          = regexp.MustCompile(`--[a-z-]+|\{\w+\}|~/\S+`)
)

func flagRow(f *pflag.Flag) string {
	name, meaning, byDefault := "--"+f.Name, f.Usage, strings.Trim(f.DefValue, "[]")
	if f.Shorthand != "" {
		name = "-" + f.Shorthand + "`, `" + name
	}
	if byDefault == "false" || byDefault == "0" {
		byDefault = ""
	}
	if match := statedDefault.FindStringSubmatch(meaning); match != nil {
		meaning, byDefault = strings.TrimSuffix(meaning, match[0]), match[1]
	}
	// The help shouts the word that stands for the value. Here a plain word reads better.
	meaning = placeholder.ReplaceAllStringFunc(meaning, func(quoted string) string {
		if len(quoted) == len("`N`") || strings.ContainsAny(quoted, ":=") {
			return quoted
		}
		return strings.ToLower(strings.Trim(quoted, "`"))
	})
	meaning = strings.ToUpper(meaning[:1]) + meaning[1:]
	return fmt.Sprintf("| `%s` | %s | %s. |\n", name, code.ReplaceAllString(byDefault, "`$0`"), code.ReplaceAllString(meaning, "`$0`"))
}
