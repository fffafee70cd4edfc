package differential

func init() {
	departures["verbs"] = []departure{}
}
