-- Sets Neovim up as docs/editors.md says, applies the preferred action at the first underline, and saves.
vim.cmd("filetype on")
dofile(arg[1])
vim.cmd.edit(arg[2])
assert(vim.wait(120000, function() return #vim.diagnostic.get(0) > 0 end), "nothing was underlined")
vim.diagnostic.jump({ count = 1 })
local before = vim.b.changedtick
vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.isPreferred end })
assert(vim.wait(120000, function() return vim.b.changedtick ~= before end), "nothing was applied")
assert(vim.wait(120000, function() return #vim.diagnostic.get(0) == 0 end), "the underline stayed")
vim.cmd.write()
