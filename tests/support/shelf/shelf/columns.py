TITLE = "varchar(100)"
