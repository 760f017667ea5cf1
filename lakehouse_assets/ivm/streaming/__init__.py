"""Running a streaming table's function so that each row keeps its order of arrival."""
