#compdef cudainfo
# cudainfo completion for zsh, format 1
_cudainfo() {
    local -a answer
    compset -P '--[a-z-]##=' || compset -P '*,'
    local typed="${(j: :)words[1,CURRENT-1]} $QIPREFIX$IPREFIX$PREFIX"
    answer=("${(@f)$(${(Q)words[1]/#\~\//$HOME/} completion zsh -- "$typed" "$PREFIX" 2>/dev/null)}")
    case $answer[1] in
        files) _files ;;
        command) _command_names -e ;;
        words)
            compstate[to_end]=''
            compadd -Q -S '' -M 'm:{a-zA-Z}={A-Za-z}' -- "${(@)answer[2,-1]}"
            ;;
    esac
}
if [[ $funcstack[1] == _cudainfo ]]; then
    _cudainfo "$@"
else
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i; }
    compdef _cudainfo cudainfo
fi
