# Counts the writes of `watched` in stores.c.
break main
run
set $n = 0
watch watched
commands
  silent
  set $n = $n + 1
  continue
end
continue
printf "@n: %d\n", $n
